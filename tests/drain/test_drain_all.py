"""`drain_all` reaches every pool of its process, so each test has a process of its own."""

import pytest

import pyworkq

from ..support import needs_posix_signals
from .programs import run


def test_pools_feed_each_other_until_all_are_done_and_then_refuse_tasks():
    assert run("""
        def relay(here, there, hops):
            await_stop(here), await_stop(there)
            there.execute(relay, there, here, hops - 1) if hops else send_mail("a")

        one, other = pyworkq.ThreadPoolExecutor(1), pyworkq.ThreadPoolExecutor(1)
        one.execute(relay, one, other, 200)
        print(pyworkq.drain_all(1000), one.stats().state, other.stats().state)
        print(pyworkq.ThreadPoolExecutor(1).submit(str, "a later pool is open").result())
    """) == (
        0,
        [
            "sent a",
            "Drained(unstarted=[], running=[]) terminated terminated",
            "a later pool is open",
        ],
        "",
    )


def test_it_returns_and_logs_what_is_left_of_every_pool():
    _, lines, errors = run("""
        stuck_pool("one").submit(send_mail, "a")
        stuck_pool("other").submit(send_mail, "b")
        print_left(pyworkq.drain_all(0.01))
        os._exit(0)
    """)
    assert lines == ["unstarted a b", "running stuck stuck"]
    assert errors.count("not started {'send_mail': 1}, still running {'stuck': 1}") == 2


@pytest.mark.parametrize(
    "call",
    [
        "pool.submit(pyworkq.drain_all, None).result()",
        "pool.submit(lambda: other.submit(pyworkq.drain_all, None).result()).result()",
        "asyncio.run(asyncio.to_thread(pyworkq.drain_all, None))",
    ],
    ids=["a task", "a task that another awaits", "to_thread after install"],
)
def test_called_from_a_task_it_waits_for_the_others_only(call):
    status, lines, _ = run(f"""
        import asyncio
        pyworkq.install()
        pool, other = pyworkq.ThreadPoolExecutor(2), pyworkq.ThreadPoolExecutor(1)
        pool.submit(lambda: (await_stop(pool), send_mail("a")))
        left = {call}
        print(left.unstarted, [task.fn is pyworkq.drain_all for task in left.running])
    """)
    assert (status, lines) == (0, ["sent a", "[] [False]" if "other" in call else "[] []"])


@needs_posix_signals
def test_what_it_returns_after_sigterm_does_not_go_to_on_unfinished_too():
    status, lines, _ = run("""
        signal.signal(signal.SIGTERM, lambda *_: None)
        pyworkq.drain_on_signal(1000, print)
        pyworkq.ThreadPoolExecutor(1).options(delay=10_000).submit(send_mail, "a")
        signal.raise_signal(signal.SIGTERM)
        print_left(pyworkq.drain_all(1000))
    """)
    assert (status, lines) == (0, ["unstarted a", "running"])


@pytest.mark.parametrize(("timeout", "error"), [(-1, ValueError), ("1", TypeError)])
def test_a_bad_timeout_is_refused(timeout, error):
    with pytest.raises(error, match="timeout"):
        pyworkq.drain_all(timeout)
