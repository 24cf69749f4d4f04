"""Histograms, ages and journals in both exporters, and the alert rules of the docs."""

import os
import re
import shutil
import subprocess
import time
import weakref
from types import SimpleNamespace

import pytest
import yaml
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from prometheus_client import CollectorRegistry, generate_latest

import pyworkq
import pyworkq.opentelemetry
import pyworkq.prometheus
from pyworkq._observe import metrics

from ..examples import ROOT
from ..support import PATIENCE, needs_fork, run_python, wait_until, wait_until_freed

pytestmark = pytest.mark.usefixtures("no_series_yet")

COARSE_TICK = 0.016
PID = {"pid": str(os.getpid())}


@pytest.fixture
def registry():
    registry = CollectorRegistry()
    pyworkq.prometheus.register(registry)
    return registry


@pytest.fixture
def point():
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader])
    pyworkq.opentelemetry.register(provider)

    def value_of(name, pool, **attributes):
        data = reader.get_metrics_data()
        for metric in data.resource_metrics[0].scope_metrics[0].metrics if data else []:
            for each in metric.data.data_points if metric.name == name else []:
                if each.attributes == {"pyworkq.pool.name": pool, **attributes}:
                    return each.value

    yield value_of
    provider.shutdown()


def histogram(registry, timing, pool):
    name = f"pyworkq_task_{timing}_duration_seconds"
    return {
        sample.labels.get("le", sample.name.removeprefix(name)): sample.value
        for family in registry.collect()
        for sample in family.samples
        if family.name == name and sample.labels["pool"] == pool
    }


def test_a_task_is_counted_in_exactly_the_buckets_that_hold_it(registry, point):
    with pyworkq.ThreadPoolExecutor(1, "exact") as pool:
        pool.submit(time.sleep, 0.025)  # just past a bound
    for timing in ("wait", "run"):
        seconds = getattr(pool.stats(), f"{timing}_time").max
        expected = {str(float(bound)): int(seconds < bound) for bound in metrics.BOUNDS}
        expected |= {"+Inf": 1, "_count": 1, "_sum": seconds}
        assert histogram(registry, timing, "exact") == expected
        name = f"pyworkq.task.{timing}.duration"
        assert point(f"{name}.bucket", "exact", le="0.025") == expected["0.025"]
        assert point(f"{name}.bucket", "exact", le="+Inf") == point(f"{name}.count", "exact") == 1
        assert point(f"{name}.sum", "exact") == seconds


def test_every_bound_is_where_a_bucket_of_the_engine_begins():
    assert {f"{bound:.3e}"[:5] for bound in metrics.BOUNDS} <= {
        f"{round_number:.3f}" for round_number in (1, 2.5, 3, 5, 6)
    }


def test_the_count_of_a_sampled_flood_is_within_half_a_stride(registry):
    with pyworkq.ThreadPoolExecutor(1, "flood") as pool:
        for _ in range(50_000):
            pool.execute(int)
    assert abs(histogram(registry, "wait", "flood")["_count"] - 50_000) <= 30


def test_pools_of_one_name_share_a_histogram_that_never_falls(registry):
    old, new = pyworkq.ThreadPoolExecutor(1, "pair"), pyworkq.ThreadPoolExecutor(1, "pair")
    for pool in (old, old, new):
        pool.submit(int).result()
    both = histogram(registry, "run", "pair")
    assert both["_count"] == 3
    old = weakref.ref(old)
    wait_until_freed(old)
    with new:
        assert histogram(registry, "run", "pair") == both


def test_the_sum_survives_the_wrapping_of_the_engines(registry, make_pool, monkeypatch):
    make_pool(1, "wraps")
    for wrapped, whole in ((2**63, 2**63), (2**62, 2**64 + 2**62), (2**63, 2**64 + 2**63)):
        monkeypatch.setattr(metrics, "timing_counts", lambda pool, ns=wrapped: [({}, ns)] * 2)
        assert histogram(registry, "wait", "wraps")["_sum"] == whole / 1e9


@needs_fork
def test_a_forked_child_counts_from_zero_under_its_own_pid():
    run_python("""
        import os, prometheus_client, pyworkq.prometheus
        pyworkq.prometheus.register()
        pool = pyworkq.ThreadPoolExecutor(1, "a")
        pool.submit(int).result()
        with pyworkq.ThreadPoolExecutor(1, "freed") as freed:
            freed.submit(int)
        del freed
        def read(pool):
            names = "tasks_completed_total", "task_run_duration_seconds_count"
            labels = {"pool": pool, "pid": str(os.getpid())}
            value = prometheus_client.REGISTRY.get_sample_value
            return [value(f"pyworkq_{name}", labels) for name in names]
        assert read("a") == read("freed") == [1, 1]
        if os.fork() == 0:
            pool.submit(int).result()
            os._exit((read("a"), read("freed")) != ([1, 1], [None, None]))
        assert os.wait()[1] == 0
    """)


def test_ages_show_a_stuck_pool_that_no_histogram_does(registry, point, make_pool, gate):
    def ages():
        return [
            registry.get_sample_value("pyworkq_oldest_wait_seconds", {"pool": "stuck"} | PID),
            registry.get_sample_value("pyworkq_longest_run_seconds", {"pool": "stuck"} | PID),
            point("pyworkq.task.wait.oldest", "stuck"),
            point("pyworkq.task.run.longest", "stuck"),
        ]

    pool, _idle_twin = make_pool(1, "stuck"), make_pool(1, "stuck")
    assert ages() == [0] * 4
    started = time.monotonic()
    gate.occupy(pool)
    pool.submit(int)
    wait_until(lambda: min(ages()) > 0.02)
    assert max(ages()) <= time.monotonic() - started + 2 * COARSE_TICK
    assert histogram(registry, "run", "stuck")["_count"] == 0
    gate.open()
    pool.shutdown()
    assert ages() == [0] * 4


class Journal:
    pool_name = "stored"
    __hash__ = None

    def __init__(self, path):
        self.path = path
        metrics.journals[id(self)] = self

    def stats(self):
        return SimpleNamespace(waiting=3, running=2, dead=1, oldest_age=4.5)


def waiting_in(registry, path):
    labels = {"pool": "stored", "path": path} | PID
    return registry.get_sample_value("pyworkq_journal_waiting_tasks", labels)


def test_a_journal_has_four_gauges(registry, point):
    journal = Journal("a\udc80.db")
    path = r"a\udc80.db"
    labels = {"pool": "stored", "path": path} | PID
    assert [
        registry.get_sample_value(f"pyworkq_journal_{name}", labels)
        for name in ("waiting_tasks", "running_tasks", "dead_tasks", "oldest_age_seconds")
    ] == [3, 2, 1, 4.5]
    assert [
        point(f"pyworkq.journal.{name}", "stored", **{"pyworkq.journal.path": path})
        for name in ("task.waiting", "task.running", "task.dead", "oldest_age")
    ] == [3, 2, 1, 4.5]
    del metrics.journals[id(journal)]
    assert waiting_in(registry, path) is None


def test_a_journal_is_not_kept_alive(registry):
    wait_until_freed(weakref.ref(Journal("freed")))
    assert waiting_in(registry, "freed") is None


def alert_rules():
    return re.search(r"```yaml\n(.*?)```", (ROOT / "docs/metrics.md").read_text("utf-8"), re.S)[1]


def test_the_alert_rules_name_metrics_that_exist(registry, make_pool):
    make_pool(1).submit(int).result()
    exported = {sample.name for family in registry.collect() for sample in family.samples}
    used = set(re.findall(r"pyworkq_\w+", alert_rules()))
    assert len(used) == 3 and used <= exported


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")
def test_promtool_sees_each_alert_fire_in_an_incident_after_a_quiet_hour(
    registry, make_pool, tmp_path
):
    def promtool(*words, **options):
        subprocess.run(["promtool", *words], cwd=tmp_path, check=True, timeout=PATIENCE, **options)

    buckets = "pyworkq_task_wait_duration_seconds_bucket"
    # Two processes share a port, so each answers every other scrape. The first has the incident.
    minutes = range(72)

    def answers(pid, value_at):
        return " ".join(str(value_at(n)) if n % 2 == pid % 2 else "stale" for n in minutes)

    def late(n):
        return max(n - 60, 0)

    series = {}
    for pid, trouble in ((1, late), (2, lambda n: 0)):
        labels = f'pool="a",pid="{pid}"'
        ages = answers(pid, lambda n, trouble=trouble: 60 * trouble(n))
        every = answers(pid, lambda n: 1000 * n)
        quick = answers(pid, lambda n, trouble=trouble: 1000 * (n - trouble(n)))
        series |= {
            f"pyworkq_oldest_wait_seconds{{{labels}}}": ages,
            f"pyworkq_longest_run_seconds{{{labels}}}": ages,
            f'{buckets}{{{labels},le="1.0"}}': quick,
            f'{buckets}{{{labels},le="5.0"}}': every,
            f'{buckets}{{{labels},le="+Inf"}}': every,
        }
    scene = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "alert_rule_test": [
            {"alertname": rule["alert"], "eval_time": when, "exp_alerts": firing}
            for rule in yaml.safe_load(alert_rules())["groups"][0]["rules"]
            for when, firing in (("60m", []), ("70m", [{"exp_labels": {"pool": "a"}}]))
        ],
    }
    (tmp_path / "rules.yml").write_text(alert_rules())
    (tmp_path / "test.yml").write_text(yaml.dump({"rule_files": ["rules.yml"], "tests": [scene]}))
    promtool("check", "rules", "rules.yml")
    promtool("test", "rules", "test.yml")
    make_pool(1).submit(int).result()
    journal = Journal("checked")
    promtool("check", "metrics", input=generate_latest(registry))
    del metrics.journals[id(journal)]
