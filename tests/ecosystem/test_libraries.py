"""Libraries that take an executor, subclass one, or make their own."""

import asyncio
import io
import json
import queue
import subprocess
import sys
import threading

import botocore.config
import botocore.session
import pytest
import requests
from apscheduler.events import EVENT_JOB_ERROR, EVENT_JOB_EXECUTED
from apscheduler.executors.pool import BasePoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from asgiref.sync import async_to_sync, sync_to_async
from requests_futures.sessions import FuturesSession
from s3transfer.futures import BoundedExecutor, TransferCoordinator
from s3transfer.manager import TransferConfig, TransferManager
from s3transfer.tasks import Task as TransferTask

import pyworkq

from ..support import PATIENCE, run_python, wait_until


def test_tqdm_counts_every_task_of_thread_map():
    process = run_python("""
        import pyworkq
        pyworkq.install()
        from tqdm.contrib.concurrent import thread_map

        def task(n):
            assert pyworkq._engine.live_pools()
            return 2 * n

        assert thread_map(task, range(50), max_workers=1) == list(range(0, 100, 2))
    """)
    assert "50/50" in process.stderr


def test_langchains_subclass_carries_context_variables():
    run_python("""
        import contextvars, pyworkq
        pyworkq.install()
        from langchain_core.runnables.config import ContextThreadPoolExecutor

        user = contextvars.ContextVar("user")
        with ContextThreadPoolExecutor(1) as pool:
            for name in "ab":
                user.set(name)
                assert pool.submit(user.get).result() == name
                assert list(pool.map(lambda _: user.get(), [0])) == [name]
        assert pool.stats().completed == 4
    """)


def test_celerys_thread_pool_runs_a_task_and_counts_its_threads():
    run_python("""
        import pyworkq
        pyworkq.install()
        from celery.concurrency.thread import TaskPool

        pool, results = TaskPool(limit=3), []
        pool.start()
        pool.apply_async(abs, (-4,), callback=results.append).wait()
        assert (results, pool.info["threads"], pool.executor.stats().completed) == ([4], 1, 1)
        pool.stop()
    """)


def test_requests_futures_fetches_and_forgets_dropped_requests(store, make_pool, gate):
    store.objects["/page"] = b"text"
    pool = make_pool(1, queue_size=1, policy="discard")
    with FuturesSession(executor=pool) as session:
        session.trust_env = False
        gate.occupy(pool)
        kept, dropped = session.get(f"{store.url}/page"), session.get(f"{store.url}/page")
        gate.open()
        assert isinstance(kept.result(), requests.Response) and kept.result().text == "text"
        assert isinstance(dropped.exception(), pyworkq.RejectedExecutionError)
        wait_until(lambda: not session._pending_futures)


def test_s3transfer_uploads_through_our_pools(store, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    client = botocore.session.Session().create_client(
        "s3",
        region_name="test",
        endpoint_url=store.url,
        aws_access_key_id="test",
        aws_secret_access_key="test",
        config=botocore.config.Config(s3={"addressing_style": "path"}, defaults_mode="legacy"),
    )
    pools = []

    def make(max_workers):
        pools.append(pyworkq.ThreadPoolExecutor(max_workers))
        return pools[-1]

    config = TransferConfig(max_request_concurrency=2, max_request_queue_size=2)
    with TransferManager(client, config, executor_cls=make) as manager:
        for n in range(4):
            manager.upload(io.BytesIO(b"%d" % n), "bucket", str(n))
    assert store.objects == {f"/bucket/{n}": b"%d" % n for n in range(4)}
    assert sum(pool.stats().completed for pool in pools) == 8
    assert {pool.stats().state for pool in pools} == {"terminated"}


def test_s3transfers_semaphore_is_freed_for_a_dropped_task(make_pool, gate):
    pool = make_pool(1, queue_size=0, policy="discard")
    gate.occupy(pool)
    bounded = BoundedExecutor(1, 1, executor_cls=lambda max_workers: pool)
    for _ in range(3):
        future = bounded.submit(TransferTask(TransferCoordinator()), block=False)
        with pytest.raises(pyworkq.RejectedExecutionError):
            future.result()


def test_apscheduler_hears_of_results_and_errors():
    class Executor(BasePoolExecutor):
        def __init__(self):
            super().__init__(pyworkq.ThreadPoolExecutor(2, "jobs"))

    events = queue.SimpleQueue()
    scheduler = BackgroundScheduler(executors={"default": Executor()}, timezone="UTC")
    scheduler.add_listener(events.put, EVENT_JOB_EXECUTED | EVENT_JOB_ERROR)
    scheduler.add_job(lambda: threading.current_thread().name, id="ok", misfire_grace_time=None)
    scheduler.add_job(lambda: 1 / 0, id="bad", misfire_grace_time=None)
    scheduler.start()
    by_job = {event.job_id: event for event in [events.get(timeout=PATIENCE) for _ in range(2)]}
    wait_until(lambda: not scheduler.get_jobs())
    scheduler.shutdown()
    assert by_job["ok"].retval.startswith("jobs_")
    assert isinstance(by_job["bad"].exception, ZeroDivisionError)


def test_asgiref_crosses_to_our_pool_and_back(make_pool):
    async def on_the_loop():
        return threading.current_thread().name

    def on_a_worker():
        return threading.current_thread().name, async_to_sync(on_the_loop)()

    call = sync_to_async(on_a_worker, thread_sensitive=False, executor=make_pool(1, "sync"))
    assert asyncio.run(call()) == ("sync_0", threading.current_thread().name)


def test_asgirefs_thread_sensitive_calls_keep_one_thread_and_their_order():
    run_python("""
        import asyncio, pyworkq, threading
        pyworkq.install()
        from asgiref.sync import SyncToAsync, sync_to_async

        calls = []
        note = sync_to_async(lambda n: calls.append((threading.get_ident(), n)))

        async def main():
            await asyncio.gather(*map(note, range(100)))

        asyncio.run(main())
        assert calls == [(calls[0][0], n) for n in range(100)]
        assert SyncToAsync.single_thread_executor.stats().completed == 100
    """)


def test_coverage_counts_the_lines_that_tasks_and_callbacks_run(tmp_path):
    (tmp_path / "program.py").write_text(
        "import pyworkq, threading\n"
        "def task():\n    go.wait()\n"
        "def callback(future):\n    return 1\n"
        "def never():\n    return 2\n"
        "go = threading.Event()\n"
        "with pyworkq.ThreadPoolExecutor(1) as pool:\n"
        "    pool.submit(task).add_done_callback(callback)\n"
        "    go.set()\n"
    )
    for command in ["run", "program.py"], ["json", "-q"]:
        subprocess.run(
            [sys.executable, "-m", "coverage", *command], cwd=tmp_path, check=True, timeout=PATIENCE
        )
    report = json.loads((tmp_path / "coverage.json").read_text())
    assert report["files"]["program.py"]["missing_lines"] == [7]
