"""The two questions and their answers, each one line. An answer is JSON: names and numbers only.

    pyworkq/1 pools         a reading of every pool, each with a number
    pyworkq/1 diagnose N    the diagnosis of the pool with that number, or of none if it has gone

An answer is {"pools": [...]}, or else {"error": "..."}.
"""

import dataclasses
import itertools
import json
import math
import re
import weakref
from typing import Any

from pyworkq._engine import live_pools, monotonic
from pyworkq._observe.diagnosis import diagnose
from pyworkq._observe.text import size
from pyworkq._observe.timings import histograms, longest_run, oldest_wait
from pyworkq._pool.pool import Pool
from pyworkq._stats import PoolStats

PROTOCOL = "pyworkq/1"
LONGEST_QUESTION = 64
_QUESTION = re.compile(PROTOCOL.encode() + rb" (?:pools|diagnose ([0-9]+))")
# Pools are watched one after the other, and a process may have hundreds that do nothing.
_SECONDS_FOR_IDLE_POOL = 0.02

_numbers: weakref.WeakKeyDictionary[Pool, int] = weakref.WeakKeyDictionary()
_next_number = itertools.count()


def answer(question: bytes) -> bytes:
    reply: dict[str, object]
    try:
        if (match := _QUESTION.fullmatch(question)) is None:
            reply = {"error": f"it speaks {PROTOCOL}: use the command from its own environment"}
        elif match[1] is None:
            reply = {"pools": [_reading(number, pool) for number, pool in _pools().items()]}
        else:
            pool = _pools().get(int(match[1]))
            reply = {"pools": [] if pool is None else [_diagnosis(pool)]}
    except Exception as error:
        reply = {"error": f"it raised {type(error).__name__}"}  # the message may quote a value
    return json.dumps(reply).encode() + b"\n"


def _pools() -> dict[int, Pool]:
    """With those whose executor has been dropped, since their tasks can be stuck too."""
    pools = [pool for pool in live_pools() if pool.state != "terminated"]
    return {_numbers.setdefault(pool, next(_next_number)): pool for pool in pools}


def _reading(number: int, pool: Pool) -> dict[str, object]:
    return {
        "number": number,
        "taken_at": monotonic(),
        "fields": _fields(pool, pool.stats()),
        "counts": {timing: each.counts for timing, each in histograms(pool).items()},
    }


def _diagnosis(pool: Pool) -> dict[str, object]:
    stats = pool.stats()
    found = (
        diagnose(pool) if stats.active or stats.queued else diagnose(pool, _SECONDS_FOR_IDLE_POOL)
    )
    return _fields(pool, found.stats) | {
        "cause": found.cause,
        "more_workers_help": found.more_workers_help,
        "text": str(found),
    }


def _fields(pool: Pool, stats: PoolStats) -> dict[str, Any]:
    fields = dataclasses.asdict(stats)
    for name in ("max_workers", "core_workers", "queue_size"):
        limit = math.inf if fields[name] is None else size(fields[name])
        fields[name] = None if limit == math.inf else limit  # JSON has no infinity
    return fields | {"oldest_wait": oldest_wait(pool), "longest_run": longest_run(pool)}
