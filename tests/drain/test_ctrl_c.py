"""One Ctrl-C that leaves a `with` block stops what has yet to start again."""

import signal
import threading

import pytest

from pyworkq import Journal, Retry, ThreadPoolExecutor

from ..support import PATIENCE, needs_posix_signals, wait_until
from .programs import run

HOURLY = Retry(5, backoff=3600, max_backoff=3600)


def test_leaving_a_pool_cancels_delays_and_retries_but_runs_what_is_queued(caplog):
    with pytest.raises(KeyboardInterrupt), ThreadPoolExecutor(1) as pool:
        retried = pool.options(retry=HOURLY).submit(int, "no number")
        pool.submit(int).result(PATIENCE)
        delayed = pool.options(delay=3600).submit(int)
        queued = [pool.submit(abs, -n) for n in range(20)]
        raise KeyboardInterrupt
    assert retried.cancelled() and delayed.cancelled()
    assert [future.result(0) for future in queued] == list(range(20))
    assert "cancelled 2 task(s)" in caplog.text


def test_an_attempt_that_fails_after_the_interrupt_is_the_last():
    def attempt():
        started.set()
        wait_until(delayed.cancelled)
        raise ConnectionError

    started = threading.Event()
    with pytest.raises(KeyboardInterrupt), ThreadPoolExecutor(1) as pool:
        delayed = pool.options(delay=3600).submit(int)
        future = pool.options(retry=HOURLY).submit(attempt)
        assert started.wait(PATIENCE)
        raise KeyboardInterrupt
    assert isinstance(future.exception(0), ConnectionError)


@needs_posix_signals
def test_one_signal_ends_a_program_whose_with_block_waits_for_a_retry():
    status, lines, _ = run("""
        def attempt():
            print("attempt")
            raise ConnectionError

        def interrupt():
            await_stop(pool)
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pyworkq.ThreadPoolExecutor(1) as pool:
            pool.options(retry=pyworkq.Retry(10, backoff=3600, max_backoff=None)).submit(attempt)
            pool.submit(interrupt)
    """)
    assert (status, lines) == (-signal.SIGINT, ["attempt"])


def test_another_exception_leaves_delayed_tasks_to_run():
    with pytest.raises(ValueError), ThreadPoolExecutor(1) as pool:
        delayed = pool.options(delay=0.02).submit(int)
        raise ValueError
    assert delayed.result(0) == 0


def test_leaving_a_journal_keeps_its_backlog_on_disk(tmp_path):
    def step(number):
        if number == 0:
            started.set()
            wait_until(lambda: len(futures) == 10 and futures[-1].cancelled())
        ran.append(number)

    ran, futures, started = [], [], threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt), Journal(tmp_path / "j.db", pool) as journal:
            journal.register("step", step)
            futures += [journal.submit("step", number) for number in range(10)]
            assert started.wait(PATIENCE)
            raise KeyboardInterrupt
        assert ran == [0]
        with Journal(tmp_path / "j.db", pool) as journal:
            journal.register("step", step)
            journal.recover()
    assert ran == list(range(10))
