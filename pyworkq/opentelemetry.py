"""OpenTelemetry metrics for every live pool and open journal. Needs the `opentelemetry` extra."""

import math
from collections.abc import Callable, Iterator
from functools import partial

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
    from opentelemetry.metrics import (
        CallbackOptions,
        CallbackT,
        MeterProvider,
        Observation,
        get_meter,
    )
except ImportError as error:
    raise ImportError(
        "pyworkq.opentelemetry needs opentelemetry-api: pip install 'pyworkq[opentelemetry]'"
    ) from error

__all__ = ["register"]

_POOL = "pyworkq.pool.name"


def register(meter_provider: MeterProvider | None = None) -> None:
    """Observe all live pools, now and later, through `meter_provider` or else the global one.

    Each point has the attribute `pyworkq.pool.name`. No pool is kept alive.
    """
    meter = get_meter("pyworkq", meter_provider=meter_provider)
    reader = Reader()

    def observing(value_of: Callable[[Series], float | None]) -> list[CallbackT]:
        def observe(options: CallbackOptions) -> Iterator[Observation]:
            for series in reader.read():
                value = value_of(series)
                if value is not None and value < math.inf:  # the SDK warns of each infinite value
                    yield Observation(value, {_POOL: series.name})

        return [observe]

    for level in LEVELS:
        meter.create_observable_up_down_counter(
            f"pyworkq.{level.opentelemetry}",
            observing(partial(Series.level, field=level.field)),
            level.unit,
            level.description,
        )
    for field, description in COUNTERS.items():
        meter.create_observable_counter(
            f"pyworkq.task.{field}",
            observing(partial(Series.counter, field=field)),
            "{task}",
            description,
        )
    for timing, description in TIMINGS.items():
        for statistic in ("p50", "p99", "max"):
            meter.create_observable_gauge(
                f"pyworkq.task.{timing}.duration.{statistic}",
                observing(partial(Series.timing, timing=timing, statistic=statistic)),
                "s",
                description,
            )
        # The API's histogram must be told of each task, so this is one made of counters.
        name = f"pyworkq.task.{timing}.duration"
        meter.create_observable_counter(
            f"{name}.bucket", [partial(_observe_buckets, reader, timing)], "{task}", description
        )
        meter.create_observable_counter(
            f"{name}.sum", observing(partial(Series.timed_seconds, timing=timing)), "s", description
        )
        meter.create_observable_counter(
            f"{name}.count",
            observing(partial(Series.timed_tasks, timing=timing)),
            "{task}",
            description,
        )
    for age in AGES:
        meter.create_observable_gauge(
            f"pyworkq.{age.opentelemetry}",
            observing(partial(Series.age, age=age)),
            "s",
            age.description,
        )
    for level in JOURNAL_LEVELS:
        meter.create_observable_gauge(
            f"pyworkq.journal.{level.opentelemetry}",
            [partial(_observe_journals, level.field)],
            level.unit,
            level.description,
        )


def _observe_buckets(
    reader: Reader, timing: str, options: CallbackOptions
) -> Iterator[Observation]:
    for series in reader.read():
        for bound, count in series.buckets(timing):
            yield Observation(count, {_POOL: series.name, "le": bound})


def _observe_journals(field: str, options: CallbackOptions) -> Iterator[Observation]:
    for (pool, path), levels in read_journals().items():
        yield Observation(levels[field], {_POOL: pool, "pyworkq.journal.path": path})
