"""`ordered`, `return_exceptions` and `progress`."""

import io
import itertools
import sys
import weakref

import pytest

from pyworkq import CancelledError, Overflow

from ..support import Payload, wait_until, wait_until_freed


def test_unordered_results_come_as_they_finish(make_pool, gate):
    results = make_pool(2).map(lambda n: n or gate(n), range(3), ordered=False)
    assert [next(results), next(results)] == [1, 2]
    gate.open()
    assert list(results) == [0]


@pytest.mark.parametrize(
    ("queue_size", "buffersize", "ahead"), [(None, None, 8), (None, 3, 3), (1, None, 3)]
)
def test_endless_input_is_read_only_so_far_ahead(make_pool, queue_size, buffersize, ahead):
    items, pool = itertools.count(), make_pool(2, queue_size=queue_size)
    results = pool.map(abs, items, ordered=False, buffersize=buffersize)
    assert len(set(itertools.islice(results, 500))) == 500
    assert next(items) == 500 + ahead


def test_a_timeout_cancels_the_rest(make_pool, gate):
    gate.occupy(pool := make_pool(1))
    with pytest.raises(TimeoutError):
        next(pool.map(abs, range(3), ordered=False, timeout=0.01))
    assert pool.stats().cancelled == 3


def test_an_error_of_the_input_comes_after_the_results_before_it(make_pool):
    seen = []
    with pytest.raises(ValueError, match="'x'"):
        for each in make_pool(1).map(abs, map(int, "123x"), ordered=False, buffersize=2):
            seen.append(each)
    assert sorted(seen) == [1, 2, 3]


def test_no_result_is_kept_once_it_is_yielded(make_pool):
    results = make_pool(1).map(lambda _: Payload(), range(9), ordered=False)
    wait_until_freed(weakref.ref(next(results)))


def test_futures_of_another_executor_are_followed(make_pool, new_pool, gate):
    gate.occupy(pool := make_pool(1, queue_size=0, policy=Overflow(new_pool(1))))
    results = list(pool.map(int, "1x3", ordered=False, buffersize=2, return_exceptions=True))
    assert sorted(map(type, results), key=repr) == [ValueError, int, int]


@pytest.mark.parametrize("ordered", [True, False])
def test_a_cancellation_is_raised_and_not_returned(make_pool, gate, ordered):
    gate.occupy(pool := make_pool(1))
    results = pool.map(abs, [1], ordered=ordered, return_exceptions=True)
    pool.shutdown(wait=False, cancel_futures=True)
    with pytest.raises(CancelledError):
        next(results)


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("buffersize", [None, 2])
@pytest.mark.parametrize("shows_bar", [True, False])
def test_the_options_combine(make_pool, ordered, buffersize, shows_bar):
    shown = io.StringIO()
    options = {"ordered": ordered, "buffersize": buffersize, "timeout": 60}
    options["progress"] = shows_bar and {"file": shown, "desc": "rows"}
    pool = make_pool(1, queue_size=1, policy="block")
    results = pool.map(int, "1x3y5", return_exceptions=True, **options)
    assert [type(each) for each in results] == [int, ValueError, int, ValueError, int]
    assert ("rows: 100%" in shown.getvalue() and "5/5" in shown.getvalue()) == shows_bar


def test_the_bar_ticks_as_tasks_finish_and_not_as_they_are_read(make_pool, gate):
    shown = io.StringIO()
    bar = {"file": shown, "mininterval": 0, "miniters": 1}
    results = make_pool(2).map(lambda n: n or gate(n), range(3), progress=bar)
    wait_until(lambda: "2/3" in shown.getvalue())
    gate.open()
    assert list(results) == [0, 1, 2]


def test_the_bar_is_on_standard_error(make_pool, capsys):
    assert list(make_pool(1).map(abs, iter([1, 2]), progress=True)) == [1, 2]
    assert "2it" in capsys.readouterr().err


def test_bad_options_are_named_before_anything_is_submitted(make_pool, monkeypatch):
    pool = make_pool(1)
    with pytest.raises(TypeError, match="progress must be"):
        pool.map(abs, [1], progress="yes")
    with pytest.raises(ValueError, match="buffersize"):
        pool.map(abs, [1], ordered=False, buffersize=0)
    monkeypatch.setitem(sys.modules, "tqdm", None)
    with pytest.raises(ImportError, match=r"pyworkq\[progress\]"):
        pool.map(abs, [1], progress=True)
    assert pool.stats().accepted == 0


def test_a_blocking_map_stops_submitting_at_a_failure(make_pool):
    pool = make_pool(2, queue_size=2, policy="block")
    results = pool.map(lambda n: 6 // n, itertools.count(-3))
    assert list(itertools.islice(results, 3)) == [-2, -3, -6]
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize("max_workers", [2.5, float("inf")])
def test_an_unordered_map_takes_any_size_that_the_pool_does(make_pool, max_workers):
    assert sorted(make_pool(max_workers).map(abs, [-1, -2], ordered=False)) == [1, 2]
