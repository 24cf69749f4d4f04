import _thread
import gc
import logging.handlers
import queue
import signal
import sys
import threading
import time
import weakref
from contextlib import suppress
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyworkq import HandoffQueue, Queue, ShutDown

from ..support import PATIENCE, needs_fork, run_python


def rebounded(maxsize):
    """A bounded queue that does not use the ring."""
    made = Queue()
    made.maxsize = maxsize
    return made


HOLDS_ONE = {"ring": partial(Queue, 1), "linked": partial(rebounded, 1)}
STORING = {"ring": partial(Queue, 7), "linked": partial(rebounded, 7), "unbounded": Queue}
ALL = {**HOLDS_ONE, "wider ring": STORING["ring"], "unbounded": Queue, "handoff": HandoffQueue}


def each_of(kinds):
    return pytest.mark.parametrize("make", kinds.values(), ids=kinds)


def without_room(make):
    made = make()
    with suppress(queue.Full):
        made.put_nowait("first")
    return made


@pytest.fixture
def spawn(make_pool):
    return make_pool(16).submit


class Item:
    pass


class Interrupt(BaseException):
    pass


def interrupt():
    raise Interrupt


def with_sigint(handler, wait, *args):
    """Have `handler` run within the wait. No signal reaches this thread: it has to notice."""

    def call():
        return wait(*args)

    def on_sigint(_number, frame):
        if frame.f_code is call.__code__ and frame.f_lineno > frame.f_code.co_firstlineno:
            handler()
        else:
            too_early.put(True)

    def send():
        while too_early.get():
            time.sleep(0.01)
            _thread.interrupt_main()

    too_early = queue.SimpleQueue()
    too_early.put(True)
    previous = signal.signal(signal.SIGINT, on_sigint)
    sender = threading.Thread(target=send)
    sender.start()
    try:
        return call()
    finally:
        too_early.put(False)
        sender.join()
        signal.signal(signal.SIGINT, previous)


def until_accepted(attempt):
    while True:
        with suppress(queue.Empty, queue.Full):
            return attempt()


# One thread.

OPERATIONS = st.one_of(
    st.tuples(st.just("put_nowait"), st.integers()),
    st.tuples(st.just("put"), st.none(), st.booleans(), st.sampled_from([0, -1])),
    st.tuples(st.just("get"), st.booleans(), st.sampled_from([0, -1])),
    st.tuples(st.sampled_from(["get_nowait", "task_done", "qsize", "empty", "full"])),
    st.tuples(st.just("__setattr__"), st.just("maxsize"), st.integers(-1, 6)),
)


def outcome_of(target, name, *args):
    try:
        return getattr(target, name)(*args)
    except Exception as error:
        return type(error), error.args


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.sampled_from([-1, 0, 1, 2, 2.5, 3, 10**30, float("inf")]), st.lists(OPERATIONS))
def test_any_sequence_of_calls_goes_as_in_the_stdlib(maxsize, operations):
    ours, theirs = Queue(maxsize), queue.Queue(maxsize)
    for operation in operations * 3:
        assert outcome_of(ours, *operation) == outcome_of(theirs, *operation)
        assert (ours.maxsize, ours.unfinished_tasks) == (theirs.maxsize, theirs.unfinished_tasks)


@pytest.mark.parametrize("maxsize", [1, 1000, 2**14, 2**14 + 1])
def test_the_bound_is_exact(maxsize):
    q = Queue(maxsize)
    for _ in range(2):
        q.put_many(range(maxsize))
        with pytest.raises(queue.Full):
            q.put_nowait(0)
        assert q.get_many(10**30) == list(range(maxsize))


def test_a_huge_bound_allocates_nothing_up_front():
    queues = [Queue(2**40) for _ in range(1000)]
    queues[-1].put(1)
    assert queues[-1].get() == 1


def test_bad_arguments_are_named_and_lose_nothing():
    with pytest.raises(TypeError, match="maxsize must be a number, not None"):
        Queue(None)
    with pytest.raises(TypeError):
        HandoffQueue(1)
    q = Queue(2)
    q.put(1)
    with pytest.raises(ValueError, match="max_items must be at least 1"):
        q.get_many(0)
    with pytest.raises(TypeError, match="integer"):
        q.get_many(1.5)
    for timeout in -1, float("nan"):
        for call in q.get, partial(q.get_many, 1), partial(HandoffQueue().put, 1):
            with pytest.raises(ValueError, match="non-negative"):
                call(timeout=timeout)
    with pytest.raises(RuntimeError, match="only once"):
        q.__init__(5)
    assert q.get_many(5) == [1]


def test_put_many_keeps_the_items_before_an_error():
    q = Queue()
    with pytest.raises(ValueError):
        q.put_many(map(int, "12x3"))
    assert (q.get_many(1), q.get_many(5)) == ([1], [2])
    with pytest.raises(queue.Empty):
        q.get_many(5, timeout=0)


@pytest.mark.parametrize("kind", [Queue, HandoffQueue])
def test_it_can_be_parameterized_and_subclassed(kind):
    calls = []

    class Noting(kind[int]):
        def __init__(self, name):
            super().__init__()
            self.name = name

        def put(self, item, block=True, timeout=None):
            calls.append((item, block))

        def get(self, block=True, timeout=None):
            return self.name, block

    q = Noting("mine")
    q.put_nowait(1)
    assert (calls, q.get_nowait()) == ([(1, False)], ("mine", False))
    assert type(kind[int]()) is kind


@pytest.mark.parametrize("kind", [Queue, HandoffQueue])
def test_it_takes_attributes_and_weak_references(kind):
    assert vars(kind()) == {}
    q = kind()
    q.itself = q
    assert vars(q) == {"itself": q}
    reference = weakref.ref(q)
    del q
    gc.collect()
    assert reference() is None


def test_a_subclass_with_its_own_storage_is_refused():
    class Stack(Queue):
        def _get(self):
            return self.queue.pop()

    with pytest.raises(TypeError, match=r"never calls _get\(\)"):
        Stack()


def test_shutdown_is_the_stdlibs_where_that_exists():
    assert ShutDown is getattr(queue, "ShutDown", ShutDown)


@each_of(STORING)
@pytest.mark.parametrize("immediate", [False, True])
def test_shutdown_refuses_puts_and_lets_gets_drain_unless_immediate(make, immediate):
    q = make()
    q.put_many(range(7))
    q.get()
    q.shutdown(immediate=immediate)
    for put in q.put, q.put_nowait, q.put_many:
        with pytest.raises(ShutDown):
            put([])
    assert (q.is_shutdown, q.unfinished_tasks) == (True, 1 if immediate else 7)
    assert immediate or q.get_many(10) == [1, 2, 3, 4, 5, 6]
    for get in q.get, q.get_nowait, partial(q.get_many, 1):
        with pytest.raises(ShutDown):
            get()


# Several threads.


@each_of(ALL)
@pytest.mark.parametrize("timeout", [None, 1e-5])
def test_each_item_arrives_once_and_in_its_producers_order(make, spawn, timeout):
    q = make()

    def produce(name):
        for number in range(1500):
            until_accepted(partial(q.put, (name, number), timeout=timeout))

    def consume():
        return list(iter(lambda: until_accepted(partial(q.get, timeout=timeout)), None))

    consumers = [spawn(consume) for _ in range(4)]
    for producer in [spawn(produce, name) for name in range(4)]:
        producer.result(PATIENCE)
    for _ in consumers:
        q.put(None)
    shares = [consumer.result(PATIENCE) for consumer in consumers]
    for share in shares:
        assert sorted(share, key=lambda item: item[0]) == sorted(share)
    assert sorted(item for share in shares for item in share) == [
        (name, number) for name in range(4) for number in range(1500)
    ]


@each_of(STORING)
def test_batches_pass_through_a_smaller_queue_and_join_waits_for_them(make, spawn):
    q, seen = make(), []

    def consume():
        with suppress(ShutDown):
            while True:
                for item in q.get_many(5):
                    seen.append(item)
                    q.task_done()

    consumers = [spawn(consume) for _ in range(3)]
    for total in range(100, 3000, 100):
        q.put_many(range(total - 100, total))
        other_joiner = spawn(q.join)
        q.join()
        assert len(seen) == total
        other_joiner.result(PATIENCE)
    q.shutdown()
    for consumer in consumers:
        consumer.result(PATIENCE)
    assert sorted(seen) == list(range(total))


@each_of(ALL)
def test_a_racing_shutdown_delivers_exactly_the_accepted_items(make, spawn):
    def repeat(step):
        count = 0
        with suppress(ShutDown):
            while True:
                step()
                count += 1
        return count

    for _ in range(10):
        q = make()
        putters = [spawn(repeat, partial(q.put, 1)) for _ in range(2)]
        q.get()
        getters = [spawn(repeat, q.get) for _ in range(2)]
        q.get()
        q.shutdown()
        put, got = (sum(each.result(PATIENCE) for each in side) for side in (putters, getters))
        assert put == got + 2


@each_of({**HOLDS_ONE, "handoff": HandoffQueue})
@pytest.mark.parametrize("side", ["put", "get"])
def test_shutdown_wakes_every_waiter(make, spawn, side):
    call = partial(without_room(make).put, 1) if side == "put" else make().get
    waiters = [spawn(call) for _ in range(3)]
    with pytest.raises((queue.Full, queue.Empty)):
        call(timeout=0.01)
    getattr(call, "func", call).__self__.shutdown()
    assert [type(waiter.exception(PATIENCE)) for waiter in waiters] == [ShutDown] * 3


@each_of(STORING)
def test_a_burst_reaches_every_waiting_thread(make, spawn):
    q = make()
    for _ in range(100):
        getters = [spawn(q.get) for _ in range(6)]
        q.put_many(range(6))
        assert sorted(getter.result(PATIENCE) for getter in getters) == list(range(6))
        q.put_many(range(7))
        putters = [spawn(q.put, 0) for _ in range(6)]
        q.get_many(7)
        for putter in putters:
            putter.result(PATIENCE)
        assert q.get_many(7) == [0] * 6


def test_a_higher_bound_admits_the_waiting_putters(spawn):
    q = without_room(HOLDS_ONE["ring"])
    putters = [spawn(q.put, "later") for _ in range(2)]
    with pytest.raises(queue.Full):
        q.put("never", timeout=0.01)
    q.maxsize = 3
    for putter in putters:
        putter.result(PATIENCE)
    assert q.get_many(5) == ["first", "later", "later"]


def test_it_serves_a_queue_handler_and_listener():
    q, sink = Queue(), logging.handlers.BufferingHandler(1000)
    logger = logging.Logger("queued")
    logger.addHandler(logging.handlers.QueueHandler(q))
    listener = logging.handlers.QueueListener(q, sink)
    listener.start()
    for number in range(100):
        logger.warning("%d", number)
    listener.stop()
    assert [int(record.message) for record in sink.buffer] == list(range(100))
    assert q.unfinished_tasks == 0


def test_a_handoff_without_a_partner_fails_and_delivers_nothing():
    q, item = HandoffQueue(), Item()
    for put in q.put_nowait, partial(q.put, timeout=0), partial(q.put, timeout=0.005):
        with pytest.raises(queue.Full):
            put(item)
    for get in q.get_nowait, partial(q.get, timeout=0.005):
        with pytest.raises(queue.Empty):
            get()
    reference = weakref.ref(item)
    del item
    assert reference() is None


def test_a_handoff_meets_a_waiting_partner_without_blocking(spawn):
    q = HandoffQueue()
    getter = spawn(q.get)
    until_accepted(partial(q.put_nowait, None))
    assert getter.result(PATIENCE) is None
    putter = spawn(q.put, 2)
    assert until_accepted(q.get_nowait) == 2
    putter.result(PATIENCE)


# Signals and fork.


@each_of({**HOLDS_ONE, "handoff": HandoffQueue})
def test_ctrl_c_ends_a_put_without_its_item(make):
    q = without_room(make)
    with pytest.raises(Interrupt):
        with_sigint(interrupt, q.put, "never")
    with suppress(queue.Empty):
        assert q.get_nowait() == "first"
    with pytest.raises(queue.Empty):
        q.get_nowait()


def test_ctrl_c_ends_a_join():
    q = without_room(Queue)
    with pytest.raises(Interrupt):
        with_sigint(interrupt, q.join)


@each_of(ALL)
def test_an_item_that_comes_with_ctrl_c_goes_to_the_next_get(make, spawn):
    q = make()

    def put_and_interrupt():
        spawn(q.put, 1).result(PATIENCE)
        raise Interrupt

    with pytest.raises(Interrupt):
        with_sigint(put_and_interrupt, q.get)
    assert q.get_nowait() == 1
    with pytest.raises(queue.Empty):
        q.get_nowait()


@each_of(ALL)
def test_a_signal_handler_can_put_to_the_get_that_it_interrupts(make):
    q = make()
    assert with_sigint(partial(q.put, "woken"), q.get) == "woken"


@needs_fork
@pytest.mark.parametrize("kind", ["Queue", "HandoffQueue"])
def test_a_forked_child_does_not_wake_its_parents_threads(kind):
    source = """
        import os, queue, sys, threading, pyworkq
        q = getattr(pyworkq, sys.argv[1])()
        threading.Thread(target=q.get, daemon=True).start()
        try:
            q.get(timeout=0.05)
        except queue.Empty:
            pass
        if os.fork() == 0:
            getter = threading.Thread(target=lambda: print(q.get(timeout=20), flush=True))
            getter.start()
            getter.join(0.05)
            q.put("child")
            getter.join(10)
            os._exit(0)
        os.wait()
    """
    assert run_python(source, kind).stdout == "child\n"


# Memory.


@each_of(STORING)
def test_a_cycle_through_an_item_is_collected(make):
    q = make()
    q.put((q,))  # a tuple cannot be cleared, so the queue has to break the cycle
    marker = Item()
    references = sys.getrefcount(marker)
    q.put(marker)
    assert marker in gc.get_referents(q)
    del q
    gc.collect()
    assert sys.getrefcount(marker) == references


@each_of(STORING)
def test_items_are_released_when_taken_refused_or_left_behind(make):
    q, item = make(), Item()
    references = sys.getrefcount(item)
    for _ in range(100):
        with suppress(queue.Full):
            q.put_nowait(item)
    q.get(), q.get_many(2)
    q.shutdown()
    with suppress(ShutDown):
        q.put(item)
    del q
    assert sys.getrefcount(item) == references


def test_a_finalizer_can_put_while_a_shutdown_discards():
    log, q = Queue(), Queue()

    class Dying:
        def __del__(self):
            log.put(outcome_of(q, "put", 1))

    q.put(Dying())
    q.shutdown(immediate=True)
    assert log.get_nowait() == (ShutDown, ())


def test_deeply_nested_queues_are_freed_without_recursion():
    source = """
        import pyworkq
        inner = None
        for _ in range(100_000):
            outer = pyworkq.Queue()
            outer.put(inner)
            inner = outer
        del inner, outer
        print("freed")
    """
    assert run_python(source).stdout == "freed\n"
