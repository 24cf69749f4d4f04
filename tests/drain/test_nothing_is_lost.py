"""After SIGTERM, follow-ups are let in, and whatever does not finish is handed over once."""

import signal

import pytest

from ..support import needs_posix_signals
from .programs import run, terminated

pytestmark = needs_posix_signals

FOLLOW_UPS = {
    "submit": "other.submit(send_mail, to)",
    "wait": "pool.submit(send_mail, to).result()",
    "map": "list(pool.map(send_mail, [to]))",
    "group": "with pool.group() as group: group.submit(send_mail, to)",
    "delay": "pool.options(delay=0.001, key=to).submit(send_mail, to)",
    "await": "import asyncio; asyncio.run(other.run(send_mail, to))",
    "callback": "pool.submit(int).add_done_callback(lambda _: other.submit(send_mail, to))",
    "new pool": "pyworkq.ThreadPoolExecutor(1).submit(lambda: other.submit(send_mail, to))",
}


def test_tasks_submit_and_wait_during_the_drain():
    orders = "".join(
        f"""
        def order(to):
            await_stop(pool), await_stop(other)
            {statement}

        pool.execute(order, {name!r})
        """
        for name, statement in FOLLOW_UPS.items()
    )
    status, lines, errors = terminated(f"""
        pyworkq.drain_on_signal(1000, print)
        pool, other = pyworkq.ThreadPoolExecutor(1), pyworkq.ThreadPoolExecutor(1)

        def send_mail(to):
            os.write(1, f"{{to}}\\n".encode())
        {orders}
        serve()
    """)
    assert (status, sorted(lines), errors) == (-signal.SIGTERM, sorted(FOLLOW_UPS), "")


def test_the_main_thread_is_refused_while_tasks_are_let_in():
    status, lines, _ = run("""
        pyworkq.drain_on_signal(1000, print)
        pool, refused = pyworkq.ThreadPoolExecutor(1), threading.Event()
        pool.submit(lambda: refused.wait() and pool.submit(send_mail, "a"))
        terminate()
        await_stop(pool)
        try:
            pool.submit(send_mail, "b")
        except RuntimeError:
            refused.set()
    """)
    assert (status, lines) == (-signal.SIGTERM, ["sent a"])


def test_a_task_whose_follow_up_a_shutdown_refuses_is_handed_over_if_it_fails():
    status, lines, _ = run("""
        def order():
            closed.wait()
            pool.submit(send_mail, "a")

        def cope():
            try:
                order()
            except RuntimeError:
                pass

        pyworkq.drain_on_signal(1000, print_left)
        pool, closed = pyworkq.ThreadPoolExecutor(1), threading.Event()
        pool.submit(order), pool.submit(cope), pool.submit(int, "fails by itself")
        signal.raise_signal(signal.SIGTERM)
        pool.shutdown(wait=False)
        closed.set()
    """)
    assert (status, lines) == (-signal.SIGTERM, ["unstarted", "running order"])


GIVING_UP = {
    "an abandoned map": """
        results = pool.map(send_mail, "abc", timeout=0)
        stop()
        next(results)
    """,
    "a stopped group": """
        with pool.group() as group:
            for to in "abc":
                group.submit(send_mail, to)
            stop()
            group.submit(int)
    """,
    "a cancelled await": """
        async def main():
            calls = [pool.run(send_mail, to) for to in "abc"]
            stop()
            await asyncio.gather(*map(await_it, calls), pool.run(int))

        asyncio.run(main())
    """,
    "a cancelled run_in_executor": """
        async def main():
            run = functools.partial(asyncio.get_running_loop().run_in_executor, pool, send_mail)
            tasks = [asyncio.create_task(await_it(run(to))) for to in "abc"]
            await asyncio.sleep(0)
            stop()

        asyncio.run(main())
    """,
    "cancel_futures": """
        for to in "abc":
            pool.submit(send_mail, to)
        stop()
        pool.shutdown(wait=False, cancel_futures=True)
    """,
}


@pytest.mark.parametrize("how", GIVING_UP)
def test_what_pyworkq_cancels_is_handed_over_but_not_what_the_program_cancels(how):
    status, lines, _ = run(f"""
        import asyncio

        async def await_it(call):
            await call

        def stop():
            signal.raise_signal(signal.SIGTERM)
            await_stop(pool)
            assert unwanted.cancel()

        pyworkq.drain_on_signal(1000, print_left)
        pool = pyworkq.ThreadPoolExecutor(1)
        pool.submit((ended := threading.Event()).wait)
        unwanted = pool.submit(send_mail, "z")
        threading._register_atexit(ended.set)
        {GIVING_UP[how]}
    """)
    assert (status, lines) == (-signal.SIGTERM, ["unstarted a b c", "running"])


def test_a_group_that_overflows_is_handed_over_from_both_pools():
    _, lines, _ = run("""
        pyworkq.drain_on_signal(0.01, print_left)
        other, started = stuck_pool("other"), threading.Event()
        pool = pyworkq.ThreadPoolExecutor(1, queue_size=2, policy=pyworkq.Overflow(other))
        with pool.group() as group:
            group.submit(stuck, started)
            started.wait()
            for to in "abcde":
                group.submit(send_mail, to)
            terminate()
    """)
    assert lines == ["unstarted a b c d e", "running stuck stuck"]


@pytest.mark.parametrize(
    ("handler", "timeout", "then", "expected"),
    [
        ("signal.SIG_DFL", 1000, "await_stop(pool)", ["ended"]),
        ("signal.SIG_DFL", 0.01, "threading.Event().wait()", ["unstarted", "running in_caller"]),
        ("lambda *_: sys.exit()", 1000, "pass", ["unstarted", "running in_caller"]),
    ],
    ids=["it ends in time", "it is stuck", "the handler interrupts it"],
)
def test_a_task_in_its_caller_ends_or_is_handed_over(handler, timeout, then, expected):
    _, lines, _ = run(f"""
        def in_caller():
            go.set()
            first.result()
            signal.raise_signal(signal.SIGTERM)
            {then}
            time.sleep(0.05)  # a drain that overlooks this task ends the process meanwhile
            print("ended")

        signal.signal(signal.SIGTERM, {handler})
        pyworkq.drain_on_signal({timeout}, print_left)
        pool = pyworkq.ThreadPoolExecutor(1, queue_size=0, policy="caller_runs")
        first = pool.submit((go := threading.Event()).wait)
        pool.submit(in_caller)
    """)
    assert lines == expected


def test_a_task_with_attempts_left_is_retried_in_time_or_handed_over_at_once():
    status, lines, _ = terminated("""
        def flaky(name):
            await_stop(pool)
            if name not in tried:
                tried.add(name)
                raise ConnectionError
            send_mail(name)

        pyworkq.drain_on_signal(1000, print_left)
        pool, tried = pyworkq.ThreadPoolExecutor(1), set()
        for name, pause in ("soon", 0.001), ("late", 10_000):
            retry = pyworkq.Retry(2, backoff=pause, max_backoff=pause)
            pool.options(retry=retry).submit(flaky, name)
        serve()
    """)
    assert (status, lines) == (-signal.SIGTERM, ["sent soon", "unstarted late", "running"])


def test_a_map_that_fails_during_the_drain_starts_no_more_items():
    _, lines, _ = run("""
        def step(name):
            if name == "first":
                await_stop(pool)
                raise ValueError
            ended.wait()

        pyworkq.drain_on_signal(1000, lambda left: print(len(left.unstarted) >= 3))
        pool, ended = pyworkq.ThreadPoolExecutor(1), threading.Event()
        threading._register_atexit(ended.set)
        results = pool.map(step, ["first", *"abcd"])
        terminate()
        list(results)
    """)
    assert lines == ["True"]


def test_a_callback_that_raises_system_exit_keeps_no_task_from_being_handed_over():
    status, lines, errors = terminated("""
        pyworkq.drain_on_signal(0, print_left)
        pool = stuck_pool("p")
        for to in "ab":
            pool.submit(send_mail, to).add_done_callback(sys.exit)
        serve()
    """)
    assert (status, lines) == (-signal.SIGTERM, ["unstarted a b", "running stuck"])
    assert "cancelling the unfinished tasks failed" in errors


def test_a_running_task_whose_retry_a_cancelled_await_denies_is_handed_over():
    status, lines, _ = run("""
        import asyncio

        def flaky():
            began.set()
            cancelled.wait()
            raise ConnectionError

        async def main():
            retrying = pyworkq.ThreadPoolExecutor(1).options(retry=pyworkq.Retry(3))
            call = asyncio.get_running_loop().run_in_executor(retrying, flaky)
            began.wait()
            signal.raise_signal(signal.SIGTERM)
            call.cancel()
            await asyncio.sleep(0)
            cancelled.set()

        signal.signal(signal.SIGTERM, lambda *_: None)
        pyworkq.drain_on_signal(1000, print_left)
        began, cancelled = threading.Event(), threading.Event()
        asyncio.run(main())
    """)
    assert (status, lines) == (0, ["unstarted", "running flaky"])
