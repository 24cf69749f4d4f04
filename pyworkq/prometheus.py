"""Prometheus metrics for every live pool and open journal. Needs the `prometheus` extra."""

from collections.abc import Iterable, Iterator

from pyworkq._observe.metrics import (
    AGES,
    COUNTERS,
    JOURNAL_LEVELS,
    LEVELS,
    TIMINGS,
    Reader,
    Series,
    read_journals,
)

try:
    from prometheus_client import REGISTRY, CollectorRegistry
    from prometheus_client.core import (
        CounterMetricFamily,
        GaugeMetricFamily,
        HistogramMetricFamily,
        Metric,
    )
except ImportError as error:
    raise ImportError(
        "pyworkq.prometheus needs prometheus-client: pip install 'pyworkq[prometheus]'"
    ) from error

__all__ = ["PoolCollector", "register"]

_QUANTILES = {"0.5": "p50", "0.99": "p99", "1.0": "max"}


class PoolCollector:
    """A prometheus_client collector of all live pools, labelled `pool`. It keeps none alive."""

    def __init__(self) -> None:
        self._reader = Reader()

    def collect(self) -> Iterable[Metric]:
        """Return the metrics as they are now."""
        return [*_of_pools(self._reader.read()), *_of_journals(read_journals())]

    def describe(self) -> Iterable[Metric]:
        """Return the metrics without samples, so that a registry can detect a clash of names."""
        return [*_of_pools([]), *_of_journals({})]


def register(registry: CollectorRegistry = REGISTRY) -> PoolCollector:
    """Add a `PoolCollector` to `registry`, and return it for `registry.unregister()`."""
    collector = PoolCollector()
    registry.register(collector)
    return collector


def _of_pools(every: list[Series]) -> Iterator[Metric]:
    for level in LEVELS:
        gauge = GaugeMetricFamily(f"pyworkq_{level.prometheus}", level.description, labels=["pool"])
        for series in every:
            if (value := series.level(level.field)) is not None:
                gauge.add_metric([series.name], value)
        yield gauge

    for field, description in COUNTERS.items():
        counter = CounterMetricFamily(f"pyworkq_tasks_{field}_total", description, labels=["pool"])
        for series in every:
            counter.add_metric([series.name], series.counter(field))
        yield counter

    for timing, description in TIMINGS.items():
        summary = Metric(f"pyworkq_task_{timing}_seconds", description, "summary", unit="seconds")
        for series in every:
            for quantile, statistic in _QUANTILES.items():
                labels = {"pool": series.name, "quantile": quantile}
                summary.add_sample(summary.name, labels, series.timing(timing, statistic))
        yield summary

        name = f"pyworkq_task_{timing}_duration_seconds"
        histogram = HistogramMetricFamily(name, description, labels=["pool"], unit="seconds")
        for series in every:
            histogram.add_metric(
                [series.name], series.buckets(timing), series.timed_seconds(timing)
            )
        yield histogram

    for age in AGES:
        name = f"pyworkq_{age.prometheus}_seconds"
        gauge = GaugeMetricFamily(name, age.description, labels=["pool"], unit="seconds")
        for series in every:
            gauge.add_metric([series.name], series.age(age))
        yield gauge


def _of_journals(readings: dict[tuple[str, str], dict[str, float]]) -> Iterator[Metric]:
    for level in JOURNAL_LEVELS:
        name = f"pyworkq_journal_{level.prometheus}"
        gauge = GaugeMetricFamily(name, level.description, labels=["pool", "path"])
        for labels, levels in readings.items():
            gauge.add_metric(labels, levels[level.field])
        yield gauge
