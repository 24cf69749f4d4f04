"""`ShedLoad`, on scripted readings and on a loop whose clock is simulated."""

import asyncio
import math
import random
import selectors
from typing import NamedTuple

import pytest

from pyworkq._install.shedding import Reading, expected_wait, should_refuse
from pyworkq.asgi import ShedLoad

anyio = pytest.importorskip("anyio")

STEADY = Reading(threads=40, finished=400, busy=1.0)
HUNG = Reading(threads=40, finished=0, busy=1.0)
THREADS, SECONDS = 8, 0.1
CAPACITY = THREADS / SECONDS


@pytest.mark.parametrize(
    ("reading", "ahead", "wait"),
    [
        (STEADY, 199, 0.5),
        (STEADY._replace(queued=100), 99, 0.5),
        (HUNG, 0, math.inf),
        (Reading(threads=40), 10_000, 0),
        (Reading(threads=40, busy=0.1), 399, 1),  # the first 40 may be about to end
        (Reading(threads=0, busy=0.1), 0, math.inf),
    ],
)
def test_the_expected_wait(reading, ahead, wait):
    assert expected_wait(reading, ahead, 1.0) == pytest.approx(wait)


@pytest.mark.parametrize(
    ("reading", "ahead", "waited", "is_refused"),
    [
        (STEADY, 399, None, False),
        (STEADY, 400, None, True),
        (STEADY, 450, 0.1, False),
        (STEADY, 450, 0.5, True),
        (HUNG, 0, None, True),
        (HUNG._replace(idle=30), 10_000, None, False),
    ],
)
def test_the_decision(reading, ahead, waited, is_refused):
    assert should_refuse(reading, ahead, waited, 1.0) is is_refused


class Clock(selectors.SelectSelector):
    """A turn of the loop takes 0.1 ms, and a wait takes no real time."""

    now = 0.0

    def select(self, timeout):
        self.now += max(timeout, 1e-4)
        assert self.now < 200, "a request never ended"
        return []


@pytest.fixture
def simulate(monkeypatch):
    def run(main):
        loop = asyncio.SelectorEventLoop(clock := Clock())
        loop.time = lambda: clock.now
        loop.set_exception_handler(lambda _, context: errors.append(context))
        monkeypatch.setattr("pyworkq._install.gate.monotonic", loop.time)
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(set_threads(THREADS))
            return runner.run(main)

    errors = []
    yield run
    assert not errors


async def set_threads(number):
    anyio.to_thread.current_default_thread_limiter().total_tokens = number


def now():
    return asyncio.get_running_loop().time()


async def on_thread(seconds):
    """Take a token as `run_sync` does, and return the seconds that were not a wait."""
    async with anyio.to_thread.current_default_thread_limiter():
        await asyncio.sleep(seconds)
    return seconds


async def one_call(seconds=SECONDS):
    return await on_thread(seconds)


async def four_calls(seconds=SECONDS):
    return sum([await on_thread(seconds / 4) for _ in range(4)])


async def await_first():
    return await asyncio.sleep(SECONDS / 2, SECONDS / 2) + await one_call()


async def await_last():
    return await one_call() + await asyncio.sleep(3 * SECONDS, 3 * SECONDS)


async def no_call():
    return await asyncio.sleep(0.5, 0.5)


async def app(scope, receive, send):
    await send({"status": 200, "worked": await scope["endpoint"]()})


class Answer(NamedTuple):
    status: int
    began: float
    waited: float
    ended: float
    headers: dict[bytes, bytes]


async def ask(shed, endpoint=one_call, at=0.0, **scope):
    async def send(message):
        sent.update(message)

    await asyncio.sleep(at)
    began, sent = now(), {"worked": 0, "headers": []}
    await shed({"type": "http", "path": "/", "endpoint": endpoint} | scope, None, send)
    waited = now() - began - sent["worked"]
    return Answer(sent["status"], began, waited, now(), dict(sent["headers"]))


async def load(endpoint, times):
    """Return the answers that were served, and those that were refused."""
    shed = ShedLoad(app)
    answers = await asyncio.gather(*[ask(shed, endpoint, at) for at in times])
    return [[each for each in answers if each.status == status] for status in (200, 503)]


def arrivals(share_of_capacity, seconds):
    generator = random.Random(1)
    number = round(share_of_capacity * CAPACITY * seconds)
    return [generator.uniform(0, seconds) for _ in range(number)]


def median_wait(answers):
    return sorted(each.waited for each in answers)[len(answers) // 2]


@pytest.mark.parametrize(
    ("endpoint", "share"),
    [(one_call, 0.98), (four_calls, 0.98), (await_last, 0.9), (await_first, 0.8)],
)
def test_at_three_times_capacity_it_serves_nearly_all_that_it_can(simulate, endpoint, share):
    served, refused = simulate(load(endpoint, arrivals(3, 5)))
    assert sum(1 <= each.ended < 5 for each in served) >= share * 4 * CAPACITY
    assert max(each.waited for each in served + refused) < 2
    assert median_wait(refused) < 0.01
    assert refused[0].headers[b"retry-after"] == b"1"


@pytest.mark.parametrize("endpoint", [one_call, four_calls, await_first, await_last])
def test_below_capacity_it_refuses_nothing(simulate, endpoint):
    served, refused = simulate(load(endpoint, arrivals(0.85, 3) + [0] * 4 * THREADS))
    assert served and not refused


@pytest.mark.parametrize("endpoint", [one_call, four_calls, await_first])
def test_of_a_sudden_burst_it_serves_what_can_start_in_time(simulate, endpoint):
    served, refused = simulate(load(endpoint, [0] * 400))
    assert len(served) >= CAPACITY
    assert max(each.waited for each in served) < 2
    assert median_wait(refused) < 3 * SECONDS


@pytest.mark.parametrize("calls", [one_call, four_calls])
@pytest.mark.parametrize("slow", [1, 12])
def test_no_request_is_stranded_when_tasks_slow_down(simulate, calls, slow):
    def endpoint():
        return calls(SECONDS if now() < 1.5 else slow)

    served, refused = simulate(load(endpoint, arrivals(2, 4)))
    assert max(each.waited for each in served + refused) < 2
    assert median_wait([each for each in refused if each.began > 3]) < 0.01


def test_clients_that_ask_again_at_once_do_not_keep_the_threads_idle(simulate):
    async def client(shed):
        served = 0
        while now() < 3:
            answer = await ask(shed)
            served += answer.status == 200 and 2 <= answer.ended < 3
            asyncio.get_running_loop()._selector.now += 0.0003  # what the server spends on it
        return served

    async def main():
        shed = ShedLoad(app)
        return sum(await asyncio.gather(*[client(shed) for _ in range(300)]))

    assert simulate(main()) >= 0.9 * CAPACITY


def test_it_stops_refusing_when_a_hang_ends(simulate):
    def endpoint():
        return one_call(max(2 - now(), SECONDS))

    _, refused = simulate(load(endpoint, arrivals(0.7, 4)))
    assert 1 < max(each.began for each in refused) < 2.2


@pytest.mark.parametrize("times", [[0] * 500, arrivals(5, 1)], ids=["burst", "steady"])
def test_requests_that_need_no_thread_are_not_limited(simulate, times):
    served, refused = simulate(load(no_call, times))
    assert not refused and median_wait(served) < 0.4


def test_open_streams_take_no_place_from_other_requests(simulate):
    async def main():
        shed = ShedLoad(app)
        streams = [ask(shed, lambda: asyncio.sleep(4, 4)) for _ in range(100)]
        return await asyncio.gather(*streams, *[ask(shed, at=1 + at) for at in arrivals(0.5, 2)])

    answers = simulate(main())
    assert {each.status for each in answers} == {200} and median_wait(answers[100:]) < 0.001


def test_exempt_paths_and_other_scopes_pass_while_every_thread_hangs(simulate):
    scopes = [
        {},
        {"path": "/health/deep"},
        {"path": "/health"},
        {"path": "/api/health", "root_path": "/api"},
        {"type": "websocket"},
        {"type": "lifespan", "path": None},
    ]

    async def main():
        shed = ShedLoad(app, exempt=["/health"])
        hung = [ask(shed, lambda: one_call(3)) for _ in range(THREADS)]
        return await asyncio.gather(*hung, *[ask(shed, no_call, 2, **each) for each in scopes])

    late = simulate(main())[THREADS:]
    assert [each.status for each in late] == [503, 503, 200, 200, 200, 200]
    assert max(each.waited for each in late) < 0.01


def test_a_raised_limit_lets_held_requests_in(simulate):
    async def main():
        shed = ShedLoad(app)
        answers = asyncio.gather(*[ask(shed, lambda: one_call(2)) for _ in range(2 * THREADS)])
        await asyncio.sleep(0.1)
        await set_threads(2 * THREADS)
        return await answers

    assert all(each.status == 200 and each.waited < 0.2 for each in simulate(main()))


def test_cancelled_and_failed_requests_give_their_places_back(simulate):
    async def fail():
        raise OSError(await one_call(0.001))

    async def main():
        shed, generator = ShedLoad(app, max_wait=0.005), random.Random(1)
        tasks = [asyncio.create_task(ask(shed, fail)) for _ in range(300)]
        for task in generator.sample(tasks, 200):
            await asyncio.sleep(0)
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        assert {*map(type, outcomes)} == {Answer, OSError, asyncio.CancelledError}
        gate = shed._find_gate()
        assert gate._inside == gate._extra_places == len(gate._backlog.waiting_since) == 0

    simulate(main())


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"max_wait": 0}, ValueError),
        ({"max_wait": math.inf}, ValueError),
        ({"max_wait": math.nan}, ValueError),
        ({"max_wait": None}, TypeError),
        ({"exempt": "/health"}, TypeError),
        ({"exempt": ["health"]}, ValueError),
    ],
)
def test_a_bad_option_is_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        ShedLoad(app, **options)
