"""OpenTelemetry metrics for every live pool and open journal. Needs the `opentelemetry` extra."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pyworkq._observe import metrics
from pyworkq._observe.metrics import Series

try:
    from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation, get_meter
except ImportError as error:
    raise ImportError(
        "pyworkq.opentelemetry needs opentelemetry-api: pip install 'pyworkq[opentelemetry]'"
    ) from error

__all__ = ["register"]

_POOL = "pyworkq.pool.name"
_Callback = Callable[[CallbackOptions], Iterator[Observation]]


def register(meter_provider: MeterProvider | None = None) -> None:
    """Observe all pools, now and later, through `meter_provider` or else the global one.

    Each point has the attribute `pyworkq.pool.name`. No pool is kept alive.
    """
    meter = get_meter("pyworkq", meter_provider=meter_provider)
    counter, gauge = meter.create_observable_counter, meter.create_observable_gauge
    metrics.start_counting()

    for each in metrics.GAUGES:
        # The sizes of several pools can be added up, and their ages cannot.
        create: Any = gauge if each.unit == "s" else meter.create_observable_up_down_counter
        callbacks = _observing(Series.gauge, each.field)
        create(f"pyworkq.{each.opentelemetry}", callbacks, each.unit, each.description)
    for field, description in metrics.COUNTERS.items():
        counter(f"pyworkq.task.{field}", _observing(Series.counter, field), "{task}", description)
    for timing, description in metrics.TIMINGS.items():
        name = f"pyworkq.task.{timing}.duration"
        for statistic in ("p50", "p99", "max"):
            callbacks = _observing(Series.percentile, timing, statistic)
            gauge(f"{name}.{statistic}", callbacks, "s", description)
        # The API's histogram must be told of each task, so this histogram is made of counters.
        counter(f"{name}.bucket", [partial(_observe_buckets, timing)], "{task}", description)
        counter(f"{name}.sum", _observing(Series.timed_seconds, timing), "s", description)
        counter(f"{name}.count", _observing(Series.timed_tasks, timing), "{task}", description)
    for each in metrics.JOURNAL_GAUGES:
        callbacks = [partial(_observe_journals, each.field)]
        gauge(f"pyworkq.journal.{each.opentelemetry}", callbacks, each.unit, each.description)


def _observing(read: Callable[..., float | None], *arguments: str) -> list[_Callback]:
    def observe(options: CallbackOptions) -> Iterator[Observation]:
        for series in metrics.read_series():
            value = read(series, *arguments)
            if value is not None and value < math.inf:  # The SDK warns of each infinite value.
                yield Observation(value, {_POOL: series.name})

    return [observe]


def _observe_buckets(timing: str, options: CallbackOptions) -> Iterator[Observation]:
    for series in metrics.read_series():
        for bound, count in series.buckets(timing):
            yield Observation(count, {_POOL: series.name, "le": bound})


def _observe_journals(field: str, options: CallbackOptions) -> Iterator[Observation]:
    for (pool, path), stats in metrics.read_journals().items():
        yield Observation(getattr(stats, field), {_POOL: pool, "pyworkq.journal.path": path})
