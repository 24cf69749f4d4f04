"""Makes one public call fail at one point after another, and checks the pool each time.

python fault_scenes.py FAULT CALL
"""

import ctypes
import faulthandler
import gc
import itertools
import logging
import operator
import os
import random
import signal
import sys
import threading
import types

import pyworkq

PATIENCE = 30
PACKAGE = os.path.dirname(pyworkq.__file__)


def block(arrived, gate):
    arrived.release()
    gate.acquire(True, PATIENCE)


class Scene:
    """A pool whose two workers are blocked, with three watched tasks queued behind them."""

    def __init__(self, busy=True, **options):
        self.pool = pyworkq.ThreadPoolExecutor(2, **options)
        self.ran, self.heard, self.numbers = [], [], itertools.count()
        # Bare locks, one for each worker: a fault could leave an Event half set.
        gates = [threading.Lock(), threading.Lock()]
        assert all(gate.acquire() for gate in gates)
        self.releases = map(operator.call, [gate.release for gate in gates])
        self.running, self.queued = [], []
        if busy:
            arrived = threading.Semaphore(0)
            self.running = [self.pool.submit(block, arrived, gate) for gate in gates]
            assert arrived.acquire(timeout=PATIENCE) and arrived.acquire(timeout=PATIENCE)
            self.queued = [self.submit() for _ in range(3)]
        ended = pyworkq.Future()
        ended.set_result(None)
        self.watchers = [pyworkq.as_completed([ended, *self.queued], PATIENCE) for _ in range(2)]
        for watcher in self.watchers:
            next(watcher)
        for future in self.queued:
            future.add_done_callback(self.heard.append)

    def open(self):
        any(self.releases)  # once, in a step that no fault can split
        return self

    def submit(self):
        return self.pool.submit(self.ran.append, next(self.numbers))

    def check(self, fault):
        self.open()
        assert not pyworkq.wait(self.running + self.queued, PATIENCE).not_done
        for watcher in self.watchers:
            try:
                assert len(list(watcher)) == len(self.queued)
            except MemoryError:
                assert fault is MemoryError
        if self.pool.stats().state == "running":
            self.pool.resize(max_workers=2, queue_size=None)
            barrier = threading.Barrier(2)
            assert sorted(self.pool.map(barrier.wait, [PATIENCE] * 2)) == [0, 1]
        self.pool.shutdown()

        stats = self.pool.stats()
        assert stats.accepted == stats.completed + stats.cancelled + stats.dropped, stats
        assert (stats.state, stats.pool_size) == ("terminated", 0), stats
        assert len(set(self.ran)) == len(self.ran)
        for number, future in enumerate(self.queued):
            assert (number in self.ran) == (not future.cancelled() and not future.exception())
            assert self.heard.count(future) in ((0, 1) if fault is MemoryError else (1,))


def submit_more(scene):
    return scene.submit()


def leave_block(scene):
    with scene.open().pool:
        scene.submit()


def full(policy):
    return {"queue_size": 3, "policy": policy}


IDLE = {"busy": False}

# Each call, and the options of its scene.
CALLS = {
    "construct": (lambda s: pyworkq.ThreadPoolExecutor(2, queue_size=1).shutdown(), {}),
    "submit": (submit_more, {"copy_context": True}),
    "submit-many-arguments": (lambda s: s.pool.submit(max, 1, 2, 3, 4, key=abs), {}),
    "execute": (lambda s: s.pool.execute(divmod, 1, 0) or s.open().submit().result(), {}),
    "map": (lambda s: list(s.open().pool.map(pow, range(5), range(5))), {}),
    "map-buffered": (lambda s: list(s.open().pool.map(abs, range(5), buffersize=2)), {}),
    "result": (lambda s: s.open().pool.submit(divmod, 1, 0).exception(), {}),
    "cancel": (lambda s: [future.cancel() for future in s.queued], {}),
    "set_result": (lambda s: s.queued[0].set_exception(ValueError()), {}),
    "add_done_callback": (lambda s: s.queued[0].add_done_callback(id), {}),
    "wait": (lambda s: pyworkq.wait(s.open().queued, None, "FIRST_EXCEPTION"), {}),
    "as_completed": (lambda s: list(pyworkq.as_completed(s.open().queued)), {}),
    "shutdown": (leave_block, {}),
    "shutdown-cancelling": (lambda s: s.pool.shutdown(False, cancel_futures=True), {}),
    "drain": (lambda s: s.pool.drain(0), {}),
    "stats": (lambda s: s.pool.stats(), {}),
    "resize-down": (lambda s: s.pool.resize(max_workers=1, queue_size=1), {}),
    "abort": (submit_more, full("abort")),
    "caller_runs": (submit_more, full("caller_runs")),
    "discard": (submit_more, full("discard")),
    "discard_oldest": (submit_more, full("discard_oldest")),
    "block": (lambda s: s.open().submit(), full("block")),
    "block-timeout": (submit_more, full(pyworkq.Block(0.0005))),
}

# Not for failed allocations: Thread.start() waits for ever if the new thread has one.
CALLS_THAT_START_THREADS = {
    "submit-first": (lambda s: [s.submit().result(), s.submit(), s.submit()], IDLE),
    "map-first": (lambda s: list(s.pool.map(abs, range(5))), IDLE),
    "prestart": (lambda s: s.pool.prestart(), IDLE),
    "resize-up": (lambda s: s.pool.resize(max_workers=4), {}),
}


def is_ours(frame):
    return frame is not None and frame.f_code.co_filename.startswith((PACKAGE, __file__))


def attempt(call, scene, fault):
    """Return whether the fault came out of the call."""
    try:
        call(scene)
    except fault:
        return True
    except pyworkq.RejectedExecutionError:
        pass
    return False


def can_be_interrupted(frame, event):
    # Python itself ignores an exception in a weak reference's callback.
    if frame.f_code is attempt.__code__ or "weakref" in frame.f_code.co_filename:
        return False
    if event in ("call", "return"):
        return is_ours(frame) or is_ours(frame.f_back)
    return event == "c_return" and is_ours(frame)


def interrupt_each_step(call, options):
    """Ctrl-C at each entry to, and return from, a function that the package calls."""

    def interrupt(frame, event, argument):
        nonlocal remaining
        remaining -= can_be_interrupted(frame, event)
        if remaining == 0:
            raise KeyboardInterrupt

    for step in itertools.count(1):
        scene, remaining = Scene(**options), step
        sys.setprofile(interrupt)
        came_out = attempt(call, scene, KeyboardInterrupt)
        sys.setprofile(None)
        assert came_out == (remaining == 0), f"the interrupt at step {step} was swallowed"
        scene.check(KeyboardInterrupt)
        if not came_out:
            return step - 1


def interrupt_by_timer(call, options):
    """A real signal, which also reaches the waits in C."""

    def interrupt(number, frame):
        # Elsewhere it would test threading and logging, whose locks an interrupt can leave held.
        if armed and is_ours(frame):
            raise KeyboardInterrupt

    def call_with_timer(scene):
        nonlocal armed
        try:
            armed = True
            signal.setitimer(signal.ITIMER_REAL, 1e-6 * 300 ** chance.random())
            call(scene)
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                pass
        finally:
            armed = False

    armed, chance, faults = False, random.Random(1), 0
    signal.signal(signal.SIGALRM, interrupt)
    for _ in range(30):
        scene = Scene(**options)
        faults += attempt(call_with_timer, scene, KeyboardInterrupt)
        scene.check(KeyboardInterrupt)
    return faults


def keep_nested_code():
    """CPython 3.12 and 3.13 drop a function's code twice if they cannot allocate the function."""
    functions = [each for each in gc.get_objects() if isinstance(each, types.FunctionType)]
    constants = [each for function in functions for each in function.__code__.co_consts]
    spare = [each for each in constants if isinstance(each, types.CodeType)] * 100
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(spare))


def fail_each_allocation(call, options):
    """Each allocation of any thread in turn, until many in a row have failed nothing."""
    import _testcapi

    def call_without_memory(scene):
        _testcapi.set_nomemory(step, step + 1)
        try:
            call(scene)
        except SystemError as error:
            # CPython drops the exception if it cannot make a frame object as it unwinds.
            if "without exception set" not in str(error) and "without setting" not in str(error):
                raise
        finally:
            _testcapi.remove_mem_hooks()

    keep_nested_code()
    step = last_fault = faults = 0
    while step < last_fault + 25:
        scene = Scene(**options)
        if attempt(call_without_memory, scene, MemoryError):
            last_fault, faults = step, faults + 1
        scene.check(MemoryError)
        step += 1
    return faults


FAULTS = {
    "interrupt": interrupt_each_step,
    "signal": interrupt_by_timer,
    "memory": fail_each_allocation,
}


def main(fault, name):
    faulthandler.enable()
    faulthandler.dump_traceback_later(PATIENCE * 2, exit=True)
    logging.disable()
    pyworkq.set_refusal_report_interval(None)  # a report would outlive its scene, on a new thread
    call, options = (CALLS | CALLS_THAT_START_THREADS)[name]
    attempt(call, scene := Scene(**options), ())  # so that no fault lands in a first import
    scene.check(None)
    print(FAULTS[fault](call, options))


if __name__ == "__main__":
    main(*sys.argv[1:])
