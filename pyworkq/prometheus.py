"""Prometheus metrics for every live pool and open journal. Needs the `prometheus` extra."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from pyworkq._observe import metrics

try:
    from prometheus_client import REGISTRY, CollectorRegistry
    from prometheus_client.core import Metric
except ImportError as error:
    raise ImportError(
        "pyworkq.prometheus needs prometheus-client: pip install 'pyworkq[prometheus]'"
    ) from error

__all__ = ["PoolCollector", "register"]

_QUANTILES = {"0.5": "p50", "0.99": "p99", "1.0": "max"}


class PoolCollector:
    """A prometheus_client collector of all pools, by `pool` and `pid`. It keeps no pool alive."""

    def __init__(self) -> None:
        metrics.start_counting()

    def collect(self) -> Iterable[Metric]:
        """Return the metrics as they are now."""
        return [*_of_pools(metrics.read_series()), *_of_journals(metrics.read_journals())]

    def describe(self) -> Iterable[Metric]:
        """Return the metrics without samples, so that a registry can detect a clash of names."""
        return [*_of_pools([]), *_of_journals({})]


def register(registry: CollectorRegistry = REGISTRY) -> PoolCollector:
    """Add a `PoolCollector` to `registry`, and return it for `registry.unregister()`."""
    collector = PoolCollector()
    registry.register(collector)
    return collector


def _of_pools(every: list[metrics.Series]) -> Iterator[Metric]:
    for gauge in metrics.GAUGES:
        metric = _metric(gauge.prometheus, gauge.description, "gauge")
        for series in every:
            _add(metric, "", series.gauge(gauge.field), pool=series.name)
        yield metric

    for field, description in metrics.COUNTERS.items():
        metric = _metric(f"tasks_{field}", description, "counter")
        for series in every:
            _add(metric, "_total", series.counter(field), pool=series.name)
        yield metric

    for timing, description in metrics.TIMINGS.items():
        summary = _metric(f"task_{timing}_seconds", description, "summary")
        histogram = _metric(f"task_{timing}_duration_seconds", description, "histogram")
        for series in every:
            for quantile, statistic in _QUANTILES.items():
                seconds = series.percentile(timing, statistic)
                _add(summary, "", seconds, pool=series.name, quantile=quantile)
            for bound, count in series.buckets(timing):
                _add(histogram, "_bucket", count, pool=series.name, le=bound)
            _add(histogram, "_count", series.timed_tasks(timing), pool=series.name)
            _add(histogram, "_sum", series.timed_seconds(timing), pool=series.name)
        yield from (summary, histogram)


def _of_journals(readings: dict[tuple[str, str], Any]) -> Iterator[Metric]:
    for gauge in metrics.JOURNAL_GAUGES:
        metric = _metric(f"journal_{gauge.prometheus}", gauge.description, "gauge")
        for (pool, path), stats in readings.items():
            _add(metric, "", getattr(stats, gauge.field), pool=pool, path=path)
        yield metric


def _metric(name: str, description: str, kind: str) -> Metric:
    return Metric(f"pyworkq_{name}", description, kind, "seconds" if "_seconds" in name else "")


def _add(metric: Metric, suffix: str, value: float | None, **labels: str) -> None:
    # A server's processes answer on one port. Without `pid`, their counters would form one series.
    if value is not None:
        metric.add_sample(metric.name + suffix, labels | {"pid": str(os.getpid())}, value)
