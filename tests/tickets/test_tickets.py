import asyncio
import gc
import random
import socket
import struct
import threading
import time
import weakref
from concurrent import futures
from queue import SimpleQueue

import freezegun
import pytest
import time_machine

import pyworkq
from pyworkq import ThreadPoolExecutor, Tickets

from ..durable_support import occupied, run_program
from ..support import PATIENCE, needs_fork


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1, "callbacks") as pool:
        yield pool


@pytest.fixture
def tickets(pool):
    with Tickets(pool, timeout=PATIENCE) as tickets:
        yield tickets


def thread_of_callback(future):
    """Return a function that waits for a callback of `future`, and names its thread."""
    names = SimpleQueue()
    future.add_done_callback(lambda _: names.put(threading.current_thread().name))
    return lambda: names.get(timeout=PATIENCE)


def test_replies_find_their_tickets_in_any_order(tickets):
    (one, first), (other, second) = tickets.open(), tickets.open()
    assert tickets.pending == 2
    assert tickets.resolve(other, "b")
    assert not first.done()
    assert tickets.resolve(one, "a")
    assert (first.result(0), second.result(0), tickets.pending) == ("a", "b", 0)


def test_fail_gives_the_future_its_error(tickets):
    number, future = tickets.open()
    error = ConnectionError()
    assert tickets.fail(number, error)
    assert future.exception(0) is error


def test_a_repeated_or_unknown_reply_returns_false(tickets):
    number, future = tickets.open()
    tickets.resolve(number, "first")
    assert not tickets.resolve(number, "second")
    assert not tickets.fail(number, OSError())
    assert not tickets.resolve(number + 1, "unasked")
    assert future.result(0) == "first"


def test_an_unanswered_ticket_expires_and_its_reply_is_late(pool):
    with Tickets(pool, timeout=0.01) as tickets:
        number, future = tickets.open()
        error = future.exception(PATIENCE)
        assert type(error) is TimeoutError
        assert str(error) == f"ticket {number} got no reply within 0.01 s"
        assert not tickets.resolve(number, "late")


@pytest.mark.parametrize(
    "freeze", [freezegun.freeze_time, lambda when: time_machine.travel(when, tick=False)]
)
def test_a_ticket_expires_under_a_frozen_clock(tickets, freeze):
    with freeze("2020-01-01"):
        assert type(tickets.open(0.01)[1].exception(PATIENCE)) is TimeoutError


def test_a_short_timeout_does_not_wait_behind_a_long_one(tickets):
    _, patient = tickets.open(timeout=float("inf"))
    for _ in range(3):
        assert type(tickets.open(timeout=0.005)[1].exception(5)) is TimeoutError
    assert not patient.done()


def test_a_cancelled_ticket_is_forgotten(tickets):
    number, future = tickets.open()
    assert future.cancel()
    assert tickets.pending == 0
    assert not tickets.resolve(number, "late")


@pytest.mark.parametrize("ending", ["resolve", "fail", "cancel", "expire", "close"])
def test_callbacks_run_on_the_pool_however_the_ticket_ends(tickets, ending):
    number, future = tickets.open(timeout=0.02 if ending == "expire" else None)
    thread = thread_of_callback(future)
    {
        "resolve": lambda: tickets.resolve(number, None),
        "fail": lambda: tickets.fail(number, OSError()),
        "cancel": future.cancel,
        "expire": lambda: None,
        "close": tickets.close,
    }[ending]()
    assert thread() == "callbacks_0"


def test_a_callback_added_after_the_reply_runs_on_the_pool_too(tickets):
    number, future = tickets.open()
    tickets.resolve(number, None)
    for _ in range(100):
        assert thread_of_callback(future)() == "callbacks_0"


def test_callbacks_run_in_order_and_one_that_raises_stops_no_other(caplog):
    calls = []
    with ThreadPoolExecutor(4) as pool, Tickets(pool) as tickets:
        number, future = tickets.open(PATIENCE)
        future.add_done_callback(lambda _: 1 / 0)
        for n in range(200):
            future.add_done_callback(lambda _, n=n: calls.append(n))
            if n == 100:
                tickets.resolve(number, None)
        thread_of_callback(future)()
    assert calls == list(range(200))
    assert "ZeroDivisionError" in caplog.text


def test_workers_that_all_wait_for_replies_get_them(pool, tickets):
    numbers = SimpleQueue()

    def call():
        number, future = tickets.open()
        numbers.put(number)
        return future.result(), tickets.open(timeout=0)[1].exception()

    caller = pool.submit(call)
    tickets.resolve(numbers.get(timeout=PATIENCE), "reply")
    reply, error = caller.result(PATIENCE)
    assert (reply, type(error)) == ("reply", TimeoutError)


@pytest.mark.parametrize("queue_size", [0, 2])
@pytest.mark.parametrize(
    "policy", ["abort", "caller_runs", "discard", "discard_oldest", "block", "overflow"]
)
def test_a_full_pool_loses_no_reply_whatever_its_policy(policy, queue_size):
    calls = SimpleQueue()
    if policy == "overflow":
        policy = pyworkq.Overflow(ThreadPoolExecutor(1, "overflow"))
    pool = ThreadPoolExecutor(1, "callbacks", queue_size=queue_size, policy=policy)
    with pool, Tickets(pool, PATIENCE) as tickets:
        with occupied(pool):
            for n in range(50):
                number, future = tickets.open()
                future.add_done_callback(
                    lambda done: calls.put((done.result(), threading.current_thread().name))
                )
                assert tickets.resolve(number, n)
            assert calls.empty()
        heard = [calls.get(timeout=PATIENCE) for _ in range(50)]
    assert heard == [(n, "callbacks_0") for n in range(50)]


def test_callbacks_that_the_pool_evicts_still_run_on_it():
    pool = ThreadPoolExecutor(1, "callbacks", queue_size=1, policy="discard_oldest")
    with pool, Tickets(pool, PATIENCE) as tickets:
        with occupied(pool):
            number, future = tickets.open()
            thread = thread_of_callback(future)
            tickets.resolve(number, None)
            pool.submit(int)
        assert thread() == "callbacks_0"


def test_callbacks_that_expire_in_the_queue_still_run_on_the_pool(make_pool, gate):
    pool = make_pool(1, "callbacks", initializer=gate, queue_timeout=0.01)
    with Tickets(pool, PATIENCE) as tickets:
        number, future = tickets.open()
        thread = thread_of_callback(future)
        tickets.resolve(number, None)
        tickets.open(timeout=0.02)[1].exception()
        gate.open()
        assert thread() == "callbacks_0"
    assert pool.stats().dropped > 0


def test_callbacks_expire_about_once_however_many_wait(make_pool, gate):
    calls = SimpleQueue()
    pool = make_pool(1, initializer=gate, queue_timeout=0.005)
    with Tickets(pool, PATIENCE) as tickets:
        for n in range(200):
            number, future = tickets.open()
            future.add_done_callback(lambda done: time.sleep(0.001) or calls.put(done.result()))
            tickets.resolve(number, n)
        gate.open()
        assert sorted(calls.get(timeout=PATIENCE) for _ in range(200)) == list(range(200))
    assert pool.stats().dropped < 600


def test_after_the_pool_has_stopped_callbacks_still_avoid_the_io_thread(pool, tickets):
    number, future = tickets.open()
    thread = thread_of_callback(future)
    pool.shutdown()
    assert tickets.resolve(number, None)
    assert thread() == "pyworkq-tickets-helper"


def test_callbacks_that_a_drain_cancels_run_once(pool, tickets):
    calls = []
    with occupied(pool):
        number, future = tickets.open()
        future.add_done_callback(calls.append)
        thread = thread_of_callback(future)
        tickets.resolve(number, None)
        [task] = pool.drain(0).unstarted
        assert thread() == "pyworkq-tickets-helper"
        task.fn()
    assert calls == [future]


def test_exactly_one_ending_wins_a_race():
    count = 2000
    calls = SimpleQueue()
    with ThreadPoolExecutor(2) as pool, Tickets(pool) as tickets, ThreadPoolExecutor(3) as racers:
        lanes = [SimpleQueue() for _ in range(3)]
        endings = [
            lambda number, future: tickets.resolve(number, "reply"),
            lambda number, future: tickets.fail(number, KeyError()),
            lambda number, future: future.cancel(),
        ]

        def race(lane, ending):
            return [ending(*lane.get(timeout=PATIENCE)) for _ in range(count)]

        wins = [racers.submit(race, *pair) for pair in zip(lanes, endings, strict=True)]
        opened = []
        chance = random.Random(7)
        for _ in range(count):
            number, future = tickets.open(timeout=chance.uniform(0, 0.005))
            future.add_done_callback(calls.put)
            opened.append(future)
            for lane in lanes:
                lane.put((number, future))
        for future, *won in zip(opened, *(each.result() for each in wins), strict=True):
            error = futures.CancelledError() if future.cancelled() else future.exception(PATIENCE)
            assert won == [error is None, isinstance(error, KeyError), future.cancelled()]
        assert {calls.get(timeout=PATIENCE) for _ in range(count)} == set(opened)
    assert calls.empty()


def test_one_timer_serves_100_000_open_tickets_and_close_fails_them(pool):
    before = set(threading.enumerate())
    with Tickets(pool, timeout=1000) as tickets:
        opened = [tickets.open()[1] for _ in range(100_000)]
        assert type(tickets.open(timeout=0)[1].exception(PATIENCE)) is TimeoutError
        assert len(set(threading.enumerate()) - before) <= 2  # the timer, and what it sends on
    assert all("closed before its reply" in str(future.exception(0)) for future in opened)


def test_close_can_name_the_cause_and_refuses_new_tickets(tickets):
    number, future = tickets.open()
    lost = ConnectionResetError()
    tickets.close(lost)
    assert future.exception(0) is lost
    assert not tickets.resolve(number, "late")
    with pytest.raises(RuntimeError, match="after close"):
        tickets.open()
    assert tickets.pending == 0


def test_an_ended_ticket_is_not_kept_until_its_timeout(tickets):
    number, future = tickets.open()
    tickets.resolve(number, None)
    reference = weakref.ref(future)
    del future
    gc.collect()
    assert reference() is None


def test_tickets_work_with_wait_and_asyncio(tickets):
    number, future = tickets.open()

    async def main():
        asyncio.get_running_loop().call_soon(tickets.resolve, number, "reply")
        return await asyncio.wrap_future(future)

    assert asyncio.run(main()) == "reply"
    for wait in futures.wait, pyworkq.wait:
        _, expiring = tickets.open(timeout=0.005)
        assert wait([future, expiring], PATIENCE).done == {future, expiring}


def test_bad_input_is_refused_and_the_ticket_stays_open(pool, tickets):
    with pytest.raises(TypeError, match="pool"):
        Tickets(object())
    with pytest.raises(ValueError, match="timeout"):
        Tickets(pool, timeout=-1)
    with pytest.raises(ValueError, match="timeout"):
        tickets.open(float("nan"))
    number, _ = tickets.open()
    with pytest.raises(TypeError, match="exception instance"):
        tickets.fail(number, "broken")
    with pytest.raises(TypeError, match="exception instance"):
        tickets.close(OSError)
    assert tickets.resolve(number, None)


def test_exit_waits_for_held_callbacks_but_not_for_open_tickets():
    status, lines, errors = run_program("""
        import threading, pyworkq
        pool = pyworkq.ThreadPoolExecutor(1, queue_size=0)
        tickets = pyworkq.Tickets(pool, timeout=1000)
        called = threading.Event()
        pool.submit(called.wait)
        tickets.open()
        number, future = tickets.open()
        future.add_done_callback(lambda done: (print(done.result()), called.set()))
        tickets.resolve(number, "reply")
        for thread in threading.enumerate():
            if thread.name == "pyworkq-tickets-helper":
                thread.join()
    """)
    assert (status, lines, errors) == (0, ["reply"], "")


@needs_fork
def test_in_a_forked_child_inherited_tickets_fail_and_new_ones_expire():
    status, lines, _ = run_program("""
        import os, pyworkq
        tickets = pyworkq.Tickets(pyworkq.ThreadPoolExecutor(1), timeout=1000)
        _, inherited = tickets.open()
        inherited.add_done_callback(print)
        if os.fork() == 0:
            print(inherited.exception(0))
            print(type(tickets.open(0)[1].exception(20)).__name__)
        else:
            os.wait()
    """)
    assert (status, lines) == (0, ["ticket 1 belongs to the parent process", "TimeoutError"])


def test_a_client_multiplexes_out_of_order_replies_over_one_connection():
    frame = struct.Struct("!QQ")
    clients, calls_each, unanswered = 8, 50, 0

    def frames(connection):
        with connection.makefile("rb") as stream:
            while data := stream.read(frame.size):
                yield frame.unpack(data)

    def serve(listener):
        """Square the numbers, answering each full round of requests backwards, and twice."""
        with listener.accept()[0] as connection:
            held = []
            for number, value in frames(connection):
                if value != unanswered:
                    held.append(frame.pack(number, value * value))
                if len(held) == clients:
                    connection.sendall(b"".join(reversed(held)) * 2)
                    held.clear()

    def call(value, timeout=None):
        number, future = tickets.open(timeout)
        thread = thread_of_callback(future)
        with sending:
            connection.sendall(frame.pack(number, value))
        assert thread().startswith("callbacks")
        return future

    def client(values):
        return [call(value).result(0) for value in values]

    sending = threading.Lock()
    with (
        ThreadPoolExecutor(2, "callbacks", queue_size=0, policy="caller_runs") as pool,
        Tickets(pool, PATIENCE) as tickets,
        ThreadPoolExecutor(clients + 2) as threads,
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname(), PATIENCE) as connection,
    ):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = threads.submit(serve, listener)
        reader = threads.submit(lambda: [tickets.resolve(*each) for each in frames(connection)])
        assert type(call(unanswered, timeout=0.01).exception(0)) is TimeoutError
        shares = [range(1 + n * calls_each, 1 + (n + 1) * calls_each) for n in range(clients)]
        assert list(threads.map(client, shares)) == [[v * v for v in share] for share in shares]
        connection.shutdown(socket.SHUT_WR)
        server.result(PATIENCE)
        assert reader.result(PATIENCE) == ([True] * clients + [False] * clients) * calls_each
