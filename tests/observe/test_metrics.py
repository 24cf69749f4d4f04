"""Metrics are read back through each system's own client."""

import gc
import importlib
import math
import re
import sys
import threading
import weakref
from decimal import Decimal

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import Gauge, InMemoryMetricReader
from prometheus_client import CollectorRegistry, generate_latest, parser
from prometheus_client.openmetrics import exposition as strict_exposition
from prometheus_client.openmetrics import parser as strict_parser

import pyworkq
import pyworkq.opentelemetry
import pyworkq.prometheus
from pyworkq._observe import metrics

from ..support import PATIENCE, Gate

pytestmark = pytest.mark.usefixtures("no_series_yet")

AWKWARD_NAME = 'a"} 1\nb\\ é'
# See test_incident_metrics.py.
OF_INCIDENTS = re.compile(r"duration_seconds|duration\.(sum|count)|oldest|longest")


@pytest.fixture
def scrape():
    registry = CollectorRegistry()
    pyworkq.prometheus.register(registry)

    def samples_of(pool_name):
        families = parser.text_string_to_metric_families(generate_latest(registry).decode())
        return {
            sample.name + sample.labels.get("quantile", ""): sample.value
            for family in families
            for sample in family.samples
            if sample.labels["pool"] == pool_name and not OF_INCIDENTS.search(sample.name)
        }

    samples_of.registry = registry
    return samples_of


@pytest.fixture
def observe():
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader])
    pyworkq.opentelemetry.register(provider)

    def points_of(pool_name):
        data = reader.get_metrics_data()
        return {
            metric.name: (point.value, metric.unit, kind_of(metric.data))
            for metric in (data.resource_metrics[0].scope_metrics[0].metrics if data else [])
            for point in metric.data.data_points
            if point.attributes == {"pyworkq.pool.name": pool_name}
            and not OF_INCIDENTS.search(metric.name)
        }

    yield points_of
    provider.shutdown()


def kind_of(data):
    return "gauge" if isinstance(data, Gauge) else "counter" if data.is_monotonic else "updown"


@pytest.fixture
def full_pool():
    """Two running, three queued; five completed, of which one failed; four rejected."""
    release, running = threading.Event(), threading.Barrier(3)
    with pyworkq.ThreadPoolExecutor(
        2, AWKWARD_NAME, queue_size=3, core_workers=1, policy="discard"
    ) as pool:
        for text in "1234x":
            pool.submit(int, text).exception()
        for _ in range(2):
            pool.submit(lambda: (running.wait(), release.wait()))
        running.wait()
        pool.submit(int).cancel()
        for _ in range(7):
            pool.submit(int)
        yield pool
        release.set()


def test_prometheus_reads_back_the_stats(scrape, full_pool):
    stats = full_pool.stats()
    assert scrape(AWKWARD_NAME) == {
        "pyworkq_workers": 2,
        "pyworkq_core_workers": 1,
        "pyworkq_max_workers": 2,
        "pyworkq_peak_workers": 2,
        "pyworkq_active_tasks": 2,
        "pyworkq_queued_tasks": 3,
        "pyworkq_max_queued_tasks": 3,
        "pyworkq_tasks_accepted_total": 11,
        "pyworkq_tasks_completed_total": 5,
        "pyworkq_tasks_failed_total": 1,
        "pyworkq_tasks_cancelled_total": 1,
        "pyworkq_tasks_dropped_total": 0,
        "pyworkq_tasks_rejected_total": 4,
        "pyworkq_tasks_caller_ran_total": 0,
        "pyworkq_tasks_retried_total": 0,
        "pyworkq_task_wait_seconds0.5": stats.wait_time.p50,
        "pyworkq_task_wait_seconds0.99": stats.wait_time.p99,
        "pyworkq_task_wait_seconds1.0": stats.wait_time.max,
        "pyworkq_task_run_seconds0.5": stats.run_time.p50,
        "pyworkq_task_run_seconds0.99": stats.run_time.p99,
        "pyworkq_task_run_seconds1.0": stats.run_time.max,
    }


def test_the_strict_openmetrics_parser_accepts_the_exposition(scrape, full_pool):
    text = strict_exposition.generate_latest(scrape.registry).decode()
    types = {f.name: f.type for f in strict_parser.text_string_to_metric_families(text)}
    assert types["pyworkq_workers"] == "gauge"
    assert types["pyworkq_tasks_rejected"] == "counter"
    assert types["pyworkq_task_run_seconds"] == "summary"
    assert types["pyworkq_task_run_duration_seconds"] == "histogram"


def test_registering_twice_with_prometheus_is_refused(scrape):
    with pytest.raises(ValueError, match="pyworkq_workers"):
        pyworkq.prometheus.register(scrape.registry)


def test_opentelemetry_reads_back_the_stats(observe, full_pool):
    stats = full_pool.stats()
    timings = {
        f"pyworkq.task.{name}.duration.{statistic}": (getattr(timing, statistic), "s", "gauge")
        for name, timing in (("wait", stats.wait_time), ("run", stats.run_time))
        for statistic in ("p50", "p99", "max")
    }
    assert observe(AWKWARD_NAME) == {
        "pyworkq.worker.count": (2, "{thread}", "updown"),
        "pyworkq.worker.core": (1, "{thread}", "updown"),
        "pyworkq.worker.limit": (2, "{thread}", "updown"),
        "pyworkq.worker.peak": (2, "{thread}", "updown"),
        "pyworkq.task.active": (2, "{task}", "updown"),
        "pyworkq.queue.usage": (3, "{task}", "updown"),
        "pyworkq.queue.limit": (3, "{task}", "updown"),
        "pyworkq.task.accepted": (11, "{task}", "counter"),
        "pyworkq.task.completed": (5, "{task}", "counter"),
        "pyworkq.task.failed": (1, "{task}", "counter"),
        "pyworkq.task.cancelled": (1, "{task}", "counter"),
        "pyworkq.task.dropped": (0, "{task}", "counter"),
        "pyworkq.task.rejected": (4, "{task}", "counter"),
        "pyworkq.task.caller_ran": (0, "{task}", "counter"),
        "pyworkq.task.retried": (0, "{task}", "counter"),
        **timings,
    }


def test_an_unbounded_queue_has_no_limit_metric(scrape, observe):
    with pyworkq.ThreadPoolExecutor(1, "unbounded"):
        assert "pyworkq_max_queued_tasks" not in scrape("unbounded")
        assert "pyworkq.queue.limit" not in observe("unbounded")
        assert scrape("unbounded")["pyworkq_queued_tasks"] == 0


def assert_only_counters(samples, points, completed):
    counts = dict.fromkeys(metrics.COUNTERS, 0) | {"accepted": completed, "completed": completed}
    assert samples == {f"pyworkq_tasks_{field}_total": n for field, n in counts.items()}
    assert points == {f"pyworkq.task.{f}": (n, "{task}", "counter") for f, n in counts.items()}


def test_a_watched_pool_is_freed_and_only_its_counters_stay(scrape, observe):
    pool = pyworkq.ThreadPoolExecutor(1, "passing")
    pool.submit(int).result()
    assert scrape("passing")
    assert observe("passing")
    assert "passing" in pyworkq.report()
    reference = weakref.ref(pool)
    del pool
    assert reference() is None
    assert_only_counters(scrape("passing"), observe("passing"), completed=1)


def test_a_pool_is_shown_while_it_has_tasks_although_its_executor_is_gone(scrape, observe):
    pool, gate = pyworkq.ThreadPoolExecutor(1, "orphan"), Gate()
    gate.occupy(pool)
    last = pool.submit(int)
    reference = weakref.ref(pool)
    del pool
    try:
        assert reference() is None
        samples = scrape("orphan")
        assert (samples["pyworkq_active_tasks"], samples["pyworkq_queued_tasks"]) == (1, 1)
        assert observe("orphan")["pyworkq.queue.usage"][0] == 1
        assert re.search(r"orphan +shutting_down", pyworkq.report())
    finally:
        gate.open()
    last.result(PATIENCE)
    assert_only_counters(scrape("orphan"), observe("orphan"), completed=2)
    assert "orphan" not in pyworkq.report()


def test_pools_of_one_name_share_a_series_whose_counters_never_fall(scrape):
    old, new = pyworkq.ThreadPoolExecutor(2, "twin"), pyworkq.ThreadPoolExecutor(3, "twin")
    for pool in (old, old, new):
        pool.submit(int).result()
    both = scrape("twin")
    assert (both["pyworkq_max_workers"], both["pyworkq_tasks_accepted_total"]) == (5, 3)
    del old
    gc.collect()
    with new:
        new.submit(int).result()
        one = scrape("twin")
    assert (one["pyworkq_max_workers"], one["pyworkq_tasks_accepted_total"]) == (3, 4)


@pytest.mark.parametrize(
    ("extra", "library"),
    [("prometheus", "prometheus_client"), ("opentelemetry", "opentelemetry.metrics")],
)
def test_a_missing_library_names_its_extra(monkeypatch, extra, library):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"pyworkq.{extra}")
    with pytest.raises(ImportError, match=rf"pyworkq\[{extra}\]"):
        importlib.import_module(f"pyworkq.{extra}")


def test_a_name_that_is_not_unicode_does_not_fail_the_scrape():
    registry = CollectorRegistry()
    pyworkq.prometheus.register(registry)
    with pyworkq.ThreadPoolExecutor(1, "disk\udc80"):
        assert rb'pool="disk\\udc80"' in generate_latest(registry)


def row_of(name):
    [row] = [line.split() for line in pyworkq.report().splitlines() if line.startswith(name)]
    return row


@pytest.mark.parametrize(
    "members",
    [
        {"stats": lambda self: {"mine": 1}},
        {"stats": property(lambda self: 1 / 0)},
        {"diagnose": None, "name": None},
        {"__eq__": lambda self, other: True},
        {"__eq__": lambda self, other: True, "__hash__": lambda self: 0},
        {"__len__": lambda self: 0},
        {"__bool__": lambda self: 1 / 0},
    ],
    ids=lambda members: "+".join(members),
)
def test_what_a_subclass_defines_does_not_change_what_is_measured(scrape, observe, members):
    subclass = type("Subclass", (pyworkq.ThreadPoolExecutor,), members)
    with subclass(2, "own-a") as first, subclass(3, "own-b") as second:
        for pool in (first, first, second):
            pool.submit(int).result()
        for name, size, accepted in (("own-a", 2, 2), ("own-b", 3, 1)):
            assert scrape(name)["pyworkq_tasks_accepted_total"] == accepted
            assert observe(name)["pyworkq.task.accepted"][0] == accepted
            assert row_of(name)[5] == str(size)


def test_a_pool_that_runs_the_stdlibs_code_is_left_out(scrape, observe):
    class OwnThreads(pyworkq.ThreadPoolExecutor):
        def _adjust_thread_count(self):
            super()._adjust_thread_count()

    with OwnThreads(1, "foreign"):
        assert scrape("foreign") == observe("foreign") == {}
        assert "foreign" not in pyworkq.report()


@pytest.mark.parametrize(
    "size", [2**63, 10**400, 10**5000], ids=["no int64", "no float", "no text"]
)
def test_a_size_beyond_an_exporter_is_infinite(scrape, observe, gate, caplog, size):
    with pyworkq.ThreadPoolExecutor(size, "vast", core_workers=size, queue_size=size) as pool:
        gate.occupy(pool)
        text = str(pool.diagnose(0))
        gate.open()
        assert "1 of inf workers busy, 0 queued (room for inf)" in text
        assert scrape("vast")["pyworkq_max_queued_tasks"] == math.inf
        assert scrape("vast")["pyworkq_max_workers"] == math.inf
        assert row_of("vast").count("inf") == 3
        points = observe("vast")
    assert "pyworkq.worker.count" in points and "pyworkq.worker.limit" not in points
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("sizes", "total"),
    [((2.5, Decimal(2)), 5), ((2.5, 10**400), math.inf), ((2**62, 2**62), math.inf)],
    ids=["fractions", "no float", "no int64"],
)
def test_pools_of_one_name_add_up_whatever_their_kinds_of_number(scrape, sizes, total):
    first, second = (pyworkq.ThreadPoolExecutor(size, "odd") for size in sizes)
    with first, second:
        assert scrape("odd")["pyworkq_max_workers"] == total
