"""Extensions built against the installed header and .pxd."""

import concurrent.futures
import contextlib
import os

import pytest

import pyworkq

from ..support import PATIENCE, needs_fork, run_python, wait_until
from .building import HERE, build_cython, build_extension

OK, FULL, CLOSED, NO_MEMORY, INVALID, TIMEOUT, UNRUN = range(7)
INCLUDE = f"-I{pyworkq.get_include()}"


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    return build_extension(HERE / "api_user.c", folder, INCLUDE, "-Wall", "-Werror")


@pytest.fixture
def open_group(extension, make_pool, gate):
    def open_group(*args, **kwargs):
        pool = make_pool(*args, **kwargs)
        extension.open(pool)
        cleanup.callback(extension.close)
        return pool

    with contextlib.ExitStack() as cleanup:
        yield open_group
        gate.open()


def test_tasks_run_are_counted_and_the_group_can_be_reused(extension, open_group):
    pool, total = open_group(2), 0
    for count in (0, 1, 63, 64, 65, 20000):
        total += count
        assert (extension.submit(count), extension.wait(-1)) == (OK, OK)
        assert extension.counts() == (total, 0)
        assert pool.stats().completed == total


def test_nothing_needs_the_gil(extension, open_group):
    open_group(1)
    assert (extension.submit(1), extension.wait(PATIENCE)) == (OK, OK)  # the thread has started
    assert extension.run_holding_the_gil(1000) == OK


def test_a_wait_covers_the_tasks_that_tasks_submit(extension, open_group):
    open_group(3)
    extension.submit(1, 12)
    assert extension.wait(PATIENCE) == OK
    assert extension.counts() == (2**13 - 1, 0)


def test_threads_can_share_a_group(extension, open_group):
    open_group(2)

    def work(count):
        return {(extension.submit(count), extension.wait(PATIENCE)) for _ in range(200)}

    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        assert list(threads.map(work, [1, 10, 100])) == [{(OK, OK)}] * 3
    assert extension.counts() == (22200, 0)


def test_a_pool_without_workers_grows(extension, open_group):
    pool = open_group(2, core_workers=0, keep_alive=0)
    for _ in range(3):
        wait_until(lambda: pool.stats().pool_size == 0)
        assert (extension.submit(10), extension.wait(PATIENCE)) == (OK, OK)
    assert extension.counts() == (30, 0)


def test_bounds_apply_and_a_wait_can_time_out(extension, open_group, gate):
    pool = open_group(1, queue_size=3, policy="block")
    gate.occupy(pool)
    assert extension.submit(4) == FULL
    assert (extension.wait(0), extension.wait(0.01)) == (TIMEOUT, TIMEOUT)
    gate.open()
    assert extension.wait(PATIENCE) == OK
    assert (extension.counts(), pool.stats().rejected) == ((3, 0), 1)


def test_cancelled_tasks_are_handed_back_and_reported_once(extension, open_group, gate):
    pool = open_group(1)
    gate.occupy(pool)
    extension.submit(100)
    pool.shutdown(wait=False, cancel_futures=True)
    assert (extension.wait(PATIENCE), extension.wait(0)) == (UNRUN, OK)
    assert extension.submit(1) == CLOSED
    assert (extension.counts(), pool.stats().cancelled) == ((0, 100), 100)


def test_expired_tasks_are_handed_back(extension, open_group):
    pool = open_group(1, queue_timeout=1e-9)
    extension.submit(10)
    assert extension.wait(PATIENCE) == UNRUN
    assert extension.counts() == (10 - pool.stats().dropped, pool.stats().dropped)


def test_a_null_function_is_refused(extension, open_group):
    open_group(1)
    assert extension.submit(1, -1) == INVALID


def test_only_our_executor_will_do(extension):
    with concurrent.futures.ThreadPoolExecutor() as stdlib:
        for executor in (None, stdlib):
            with pytest.raises(TypeError, match=r"expected a pyworkq\.ThreadPoolExecutor"):
                extension.open(executor)


@needs_fork
def test_a_forked_child_needs_a_group_of_its_own(extension):
    source = """
        import os, sys, pyworkq
        sys.path.append(sys.argv[1])
        import api_user
        pool = pyworkq.ThreadPoolExecutor(1)
        api_user.open(pool)
        api_user.submit(1)
        if os.fork() == 0:
            print(api_user.submit(1), api_user.wait(-1))
            api_user.close()
            api_user.open(pool)
            print(api_user.submit(5), api_user.wait(-1), api_user.counts(), flush=True)
            os._exit(0)  # a full exit would wait for the watchdog, which the fork left behind
        else:
            os.wait()
    """
    process = run_python(source, os.path.dirname(extension.__file__))
    assert process.stdout == f"{CLOSED} {CLOSED}\n{OK} {OK} (5, 0)\n"


def test_cython_can_cimport_it(pool, tmp_path):
    assert build_cython("squares", tmp_path, INCLUDE).squares(pool) == [1, 4, 9, 16, 25]
