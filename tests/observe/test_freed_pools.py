"""Series outlive their pools, and stay few however many pools come and go."""

import gc
import itertools
import os
import sys
import threading
import weakref

import pytest
from prometheus_client import CollectorRegistry

import pyworkq
import pyworkq.prometheus
from pyworkq._observe import metrics

from ..support import run_python, wait_until_freed

pytestmark = pytest.mark.usefixtures("no_series_yet")

COMPLETED, TIMED = "pyworkq_tasks_completed_total", "pyworkq_task_run_duration_seconds_count"


@pytest.fixture
def scrape():
    """Gives a function that returns how much a metric has grown in this test, by pool."""
    registry = CollectorRegistry()
    pyworkq.prometheus.register(registry)

    def values(name):
        samples = [sample for family in registry.collect() for sample in family.samples]
        assert all(sample.labels["pid"] == str(os.getpid()) for sample in samples)
        return {sample.labels["pool"]: sample.value for sample in samples if sample.name == name}

    before = {name: values(name) for name in (COMPLETED, TIMED)}

    def increases(name=COMPLETED):
        added = {pool: n - before[name].get(pool, 0) for pool, n in values(name).items()}
        return {pool: n for pool, n in added.items() if n}

    return increases


def run_batch(name, tasks=1):
    with pyworkq.ThreadPoolExecutor(1, name) as pool:
        for _ in range(tasks):
            pool.submit(int)


def test_pools_that_live_between_two_scrapes_are_counted(scrape):
    for total in (3, 6):
        run_batch("batch", 3)
        assert scrape() == scrape(TIMED) == {"batch": total}


def test_what_a_pool_does_after_its_last_scrape_is_counted_once(scrape):
    with pyworkq.ThreadPoolExecutor(1, "batch") as pool:
        pool.submit(int).result()
        assert scrape() == {"batch": 1}
        pool.submit(int)
    inner = weakref.ref(pool._pyworkq_pool)
    del pool
    wait_until_freed(inner)
    assert scrape() == scrape(TIMED) == {"batch": 2}


def test_a_pool_that_the_collector_frees_is_counted_once(scrape):
    with pyworkq.ThreadPoolExecutor(1, "cycle") as pool:
        pool.submit(int).result()
        assert scrape() == {"cycle": 1}
        pool.submit(int)
    pool.itself = pool
    del pool
    gc.collect()
    assert scrape() == {"cycle": 2}


def test_a_pool_that_is_freed_in_the_middle_of_a_scrape_is_counted(scrape):
    with metrics._lock:
        run_batch("meanwhile")
    assert scrape() == {"meanwhile": 1}


def test_ctrl_c_at_any_call_of_the_finalizer_loses_no_count(scrape, monkeypatch):
    def interrupt(frame, event, argument):
        if event in ("call", "c_return") and frame.f_globals is vars(metrics):
            events.append(event)
            if len(events) == total:
                raise KeyboardInterrupt

    monkeypatch.setattr(sys, "unraisablehook", lambda unraisable: None)
    for total in itertools.count(1):
        with pyworkq.ThreadPoolExecutor(1, "struck") as pool:
            pool.submit(int)
        events = []
        sys.setprofile(interrupt)
        try:
            del pool
        finally:
            sys.setprofile(None)
        assert scrape() == scrape(TIMED) == {"struck": total}
        if len(events) < total:
            break
    assert total > 5


def test_unnamed_pools_share_one_series(scrape, make_pool):
    for _ in range(3):
        run_batch("")
        make_pool(1).submit(int).result()
    assert scrape() == {"(unnamed)": 6}


def test_a_flood_of_names_is_counted_in_few_series_and_spares_a_live_pool(scrape, make_pool):
    make_pool(1, "service").submit(int).result()
    for job in range(600):
        run_batch(f"job-{job}")
    run_batch("")
    assert not metrics._freed
    counts = scrape()
    assert (counts.pop("service"), counts.pop("(unnamed)"), sum(counts.values())) == (1, 1, 600)
    assert len(counts) <= 101 and counts["(other)"] >= 500


def test_live_pools_past_the_limit_share_a_series(scrape, make_pool, monkeypatch):
    monkeypatch.setattr(metrics, "_MOST_SERIES", len(metrics.read_series()) + 2)
    for name in "abcd":
        make_pool(1, name).submit(int).result()
        scrape()
    assert scrape() == {"a": 1, "b": 1, "(other)": 2}


def test_no_count_falls_or_is_lost_while_threads_free_pools(scrape):
    def churn():
        for _ in range(100):
            run_batch("churn")

    threads = [threading.Thread(target=churn) for _ in range(4)]
    for thread in threads:
        thread.start()
    seen = []
    while any(thread.is_alive() for thread in threads):
        seen.append(scrape().get("churn", 0))
    assert seen == sorted(seen)
    assert scrape() == scrape(TIMED) == {"churn": 400}


def test_pools_have_a_finalizer_only_with_an_exporter_and_it_is_silent():
    run_python("""
        import os, sys, pyworkq, pyworkq.prometheus
        from pyworkq._pool.pool import Pool
        sys.unraisablehook = lambda error, exit=os._exit: exit(1)
        pyworkq.report()
        assert not hasattr(Pool, "__del__")
        pyworkq.prometheus.register()
        try:
            Pool(None, None, (), None)
        except (IndexError, TypeError, ValueError):
            pass
        else:
            sys.exit("the construction did not fail")
        left_until_exit = pyworkq.ThreadPoolExecutor(1)
        left_until_exit.submit(int)
    """)
