"""An exception under a native call is the task's exception."""

import asyncio
import ctypes
import gc
import sys
import threading
import weakref
from array import array
from ctypes import CFUNCTYPE, c_int, c_int64, c_void_p

import pytest

from pyworkq import native

from ..support import PATIENCE
from .building import build_cython, compile_shared

Body = CFUNCTYPE(None, c_int64, c_int64)


def fail_at_three(start, stop):
    if start <= 3 < stop:
        raise ZeroDivisionError


@pytest.fixture(scope="module")
def cython_module(tmp_path_factory):
    return build_cython("raising", tmp_path_factory.mktemp("cython"))


@pytest.fixture(scope="module", params=["ctypes", "cffi", "numba", "swallows", "propagates"])
def body(request):
    """`fail_at_three`, as each library makes a C function of it."""
    if request.param == "ctypes":
        return native(Body(fail_at_three))
    if request.param == "cffi":
        return native(
            pytest.importorskip("cffi").FFI().callback("void(int64_t, int64_t)", fail_at_three)
        )
    if request.param == "numba":
        return native(pytest.importorskip("numba").cfunc("void(intp, intp)")(fail_at_three))
    return native(request.getfixturevalue("cython_module").__pyx_capi__[request.param])


@pytest.fixture
def unraisable(monkeypatch):
    """The types of the exceptions that reach the program's own hook."""
    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: seen.append(report.exc_type))
    return seen


def test_it_fails_its_own_future_and_no_other(make_pool, body):
    pool = make_pool(1)
    futures = [pool.submit(body, i, i + 1) for i in range(6)] + [pool.submit(abs, -1)]
    errors = [type(future.exception()) for future in futures]
    assert errors == [type(None)] * 3 + [ZeroDivisionError] + [type(None)] * 3
    pool.shutdown()
    assert (pool.stats().completed, pool.stats().failed) == (7, 1)


def test_a_direct_call_map_and_run_raise_it(pool, body):
    async def run():
        await pool.run(body, 0, 9)

    for call in (
        lambda: body(0, 9),
        lambda: list(pool.map(body, [0, 0], [1, 9])),
        lambda: asyncio.run(run()),
    ):
        with pytest.raises(ZeroDivisionError):
            call()
    assert not body(0, 1)


def test_execute_logs_it(pool, body, caplog):
    pool.execute(body, 0, 9)
    pool.shutdown()
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


def test_on_error_gets_it_once_with_the_task(make_pool, body):
    seen = []
    pool = make_pool(1, on_error=lambda task, error: seen.append((task.fn, task.args, type(error))))
    pool.execute(body, 0, 8)
    pool.submit(body, 0, 9).exception()
    pool.shutdown()
    assert seen == [(body, (0, 8), ZeroDivisionError), (body, (0, 9), ZeroDivisionError)]


@pytest.mark.parametrize("chunk", [None, 1, 7])
@pytest.mark.parametrize("workers", [1, 4])
def test_it_fails_a_loop_and_skips_the_rest(make_pool, body, workers, chunk):
    pool = make_pool(workers)
    error = pool.parallel_for(body, 2**62, chunk=chunk).exception(PATIENCE)
    assert type(error) is ZeroDivisionError
    assert pool.parallel_for(body, 3, chunk=chunk).result() is None
    pool.shutdown()
    assert pool.stats().failed == 1


def test_a_loop_that_fails_on_every_worker_is_one_failure(make_pool):
    everyone = threading.Barrier(3)

    def fail(start, stop):
        everyone.wait(PATIENCE)
        raise KeyError(start)

    pool = make_pool(3)
    assert type(pool.parallel_for(native(Body(fail)), 3, chunk=1).exception()) is KeyError
    pool.shutdown()
    assert pool.stats().failed == 1


def test_a_callback_that_c_has_stored_fails_the_task(pool, tmp_path):
    source = tmp_path / "stored.c"
    source.write_text("int (*callback)(void); int call(void) { return callback(); }")
    library = ctypes.CDLL(compile_shared(source, tmp_path / "stored.so"))
    callback = CFUNCTYPE(c_int)(lambda: 1 // 0)
    c_void_p.in_dll(library, "callback").value = ctypes.cast(callback, c_void_p).value
    assert type(pool.submit(native(library.call, "int (void)")).exception()) is ZeroDivisionError


def test_a_result_that_cannot_be_converted_is_an_error(pool):
    assert type(pool.submit(native(CFUNCTYPE(c_int)(lambda: "one"))).exception()) is TypeError


def test_a_call_within_a_callback_has_its_own_error(pool):
    inner = native(Body(fail_at_three))

    def outer(start, stop):
        with pytest.raises(ZeroDivisionError):
            inner(0, 9)
        if stop:
            raise KeyError

    assert pool.submit(native(Body(outer)), 0, 0).exception() is None
    assert type(pool.submit(native(Body(outer)), 0, 1).exception()) is KeyError


def test_a_failed_task_lets_go_of_its_buffer_and_its_error(make_pool, gate):
    class Failure(Exception):
        pass

    def fail(address):
        raise Failure

    pool, values = make_pool(1, on_error=lambda *_: gate()), array("i", [0])
    error = weakref.ref(pool.submit(native(CFUNCTYPE(None, c_void_p)(fail)), values).exception())
    values.append(1)
    gate.open()
    pool.shutdown()
    gc.collect()
    assert error() is None


def test_other_exceptions_still_reach_the_programs_hook(pool, cython_module, unraisable):
    class FailsWhenFreed:
        def __del__(self):
            raise OSError

    def make_garbage(start, stop):
        FailsWhenFreed()
        cython_module.FailsWhenFreed()

    assert pool.submit(native(Body(make_garbage)), 0, 0).exception() is None
    pool.submit(Body(fail_at_three), 0, 9).result()
    assert unraisable == [OSError, KeyError, ZeroDivisionError]


@pytest.mark.parametrize("hook", [None, print])
def test_the_hook_may_be_replaced_after_wrapping(pool, body, monkeypatch, hook):
    body(0, 1)
    monkeypatch.setattr(sys, "unraisablehook", hook)
    assert type(pool.submit(body, 0, 9).exception()) is ZeroDivisionError
