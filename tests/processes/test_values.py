"""What passes between a pool and its processes."""

import os
import sys
import threading
from pathlib import Path

import pytest

from ..support import needs_proc, throw
from .support import FORKS, echo

pytestmark = FORKS
LARGE = 1_000_000


class Unsendable:
    def __reduce__(self):
        raise ValueError("no")


class Unreadable:
    def __init__(self, padding=0):
        self.padding = bytes(padding)

    def __reduce__(self):
        return throw, (ValueError("no"),), vars(self)


class UnsendableError(Unsendable, Exception):
    pass


class UnreadableError(Exception):
    def __init__(self):
        super().__init__("an argument that this method does not take")


def raise_new(kind):
    raise kind


def test_values_of_every_size_come_back_whole(process_pool):
    sizes = [*range(29_800, 30_050, 7), 65_535, 65_536, LARGE]
    values = [None, True, 0, -(2**63), 2**63, "", (), *map(os.urandom, sizes), bytearray(LARGE)]
    pool = process_pool(2)
    for results in pool.map(echo, values), [pool.submit(echo, each).result() for each in values]:
        assert [(type(each), each) for each in results] == [(type(each), each) for each in values]


def test_arguments_keep_their_shape(process_pool):
    pool = process_pool(1)
    assert pool.submit(echo, (1, 2)).result() == (1, 2)
    assert pool.submit(int, "11", base=2).result() == 3
    assert list(pool.map(pow, range(20), [2] * 19)) == [each**2 for each in range(19)]
    assert list(pool.map(pow, [], [])) == []


def test_an_exception_has_its_remote_traceback(process_pool):
    error = process_pool(1).submit(raise_new, KeyError).exception()
    assert type(error) is KeyError and "in raise_new" in str(error.__cause__)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ((echo, Unsendable()), "Unsendable"),
        ((echo, Unreadable()), "Unreadable"),
        ((echo, Unreadable(LARGE)), "Unreadable"),
        ((Unsendable,), "Unsendable"),
        ((Unreadable,), "Unreadable"),
        ((Unreadable, LARGE), "Unreadable"),
        ((raise_new, UnsendableError), "UnsendableError"),
        ((raise_new, UnreadableError), "UnreadableError"),
        ((threading.Lock,), "lock"),
        ((lambda: 0,), "function"),
    ],
)
def test_a_value_that_cannot_pass_fails_only_its_task_and_is_named(process_pool, call, name):
    pool = process_pool(1)
    pid = pool.submit(os.getpid).result()
    assert name in str(pool.submit(*call).exception())
    assert pool.submit(os.getpid).result() == pid


def test_so_it_does_in_a_map(process_pool):
    items = [*range(200)]
    items[50], items[150] = Unsendable(), Unreadable()
    results = list(process_pool(2).map(echo, items, return_exceptions=True))
    assert "Unreadable" in str(results.pop(150)) and "Unsendable" in str(results.pop(50))
    assert results == [each for each in items if type(each) is int]


def test_a_large_argument_of_a_function_that_the_worker_lacks_is_discarded(
    process_pool, monkeypatch
):
    def late(value):
        return value

    pool = process_pool(1)
    pid = pool.submit(os.getpid).result()
    late.__qualname__ = "late"
    monkeypatch.setattr(sys.modules[__name__], "late", late, raising=False)
    assert "late" in str(pool.submit(late, bytes(LARGE)).exception())
    assert pool.submit(os.getpid).result() == pid


@needs_proc
def test_nothing_is_kept_in_dev_shm(process_pool):
    def uses():
        return Path("/proc/self/maps").read_text().count("/dev/shm")

    before = uses()
    assert len(process_pool(2).submit(bytes, LARGE).result()) == LARGE
    assert uses() <= before
