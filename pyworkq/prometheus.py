"""Prometheus metrics for every live pool. Needs the `prometheus` extra."""

from collections.abc import Iterable, Iterator

from pyworkq._observe.metrics import COUNTERS, LEVELS, TIMINGS, Reader, Series

try:
    from prometheus_client import REGISTRY, CollectorRegistry
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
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
        return _families(self._reader.read())

    def describe(self) -> Iterable[Metric]:
        """Return the metrics without samples, so that a registry can detect a clash of names."""
        return _families([])


def register(registry: CollectorRegistry = REGISTRY) -> PoolCollector:
    """Add a `PoolCollector` to `registry`, and return it for `registry.unregister()`."""
    collector = PoolCollector()
    registry.register(collector)
    return collector


def _families(every: list[Series]) -> Iterator[Metric]:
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
