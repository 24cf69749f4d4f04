"""The two questions that a process answers: a reading of every pool, and a diagnosis.

A question is one line. An answer is lines of JSON, {"pools": [...]} or {"error": "..."}, and then
an empty line. It holds names and numbers only.
"""

import itertools
import json
import math
import time
import weakref
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pyworkq._engine import live_pools, monotonic, timing_counts
from pyworkq._observe.diagnosis import diagnose
from pyworkq._observe.stacks import longest_run
from pyworkq._observe.text import printable, size
from pyworkq._pool.pool import Pool
from pyworkq._stats import PoolStats

PROTOCOL = "pyworkq/2"
POOLS_QUESTION = f"{PROTOCOL} pools\n".encode()
LONGEST_QUESTION = 1024
END = b"\n"
# Pools are watched one after the other, and a process may have thousands.
_SECONDS_FOR_BUSY_POOL, _SECONDS_FOR_ALL_BUSY_POOLS = 0.2, 2.0
_SECONDS_FOR_IDLE_POOL, _MOST_IDLE_POOLS_WATCHED = 0.02, 20

_numbers: weakref.WeakKeyDictionary[Pool, int] = weakref.WeakKeyDictionary()
_next_number = itertools.count(time.time_ns())  # A later process with this pid repeats no number.


def diagnose_question(name: str | None) -> bytes:
    """Ask about the pools of that name, or about all."""
    return f"{PROTOCOL} diagnose {name!a:.1000}\n".encode()


def answer(question: bytes) -> Iterator[bytes]:
    try:
        # This includes pools whose executor has been dropped, since their tasks can be stuck too.
        pools = [
            pool for pool in live_pools() if pool.state != "terminated" and not pool.is_unused_copy
        ]
        if question == POOLS_QUESTION:
            yield _line(pools=[*map(_reading, pools)])
        elif question.startswith(f"{PROTOCOL} diagnose ".encode()):
            yield from _diagnoses([pool for pool in pools if _is_about(question, pool)])
        else:
            yield _line(error=f"it speaks {PROTOCOL}: use the command from its own environment")
    except Exception as error:
        yield _line(error=f"it raised {type(error).__name__}")  # The message may quote a value.
    yield END


def _line(**reply: object) -> bytes:
    return json.dumps(reply).encode() + b"\n"


def _is_about(question: bytes, pool: Pool) -> bool:
    # The user may give an unprintable name in the quoted form that `top` shows.
    return question in map(diagnose_question, (None, pool.name, printable(pool.name)))


def _reading(pool: Pool) -> dict[str, object]:
    (waits, _), (runs, _) = timing_counts(pool)
    return _fields(pool, pool.stats()) | {
        "number": _numbers.setdefault(pool, next(_next_number)),
        "taken_at": monotonic(),
        "counts": {"wait": waits, "run": runs},
    }


def _diagnoses(pools: list[Pool]) -> Iterator[bytes]:
    """Yield a line for each watched pool, so that the client's timeout applies to one pool."""
    stats = {pool: pool.stats() for pool in pools}
    idle = {pool: each for pool, each in stats.items() if not (each.active or each.queued)}
    share = _SECONDS_FOR_ALL_BUSY_POOLS / max(len(pools) - len(idle), 1)
    if len(idle) > _MOST_IDLE_POOLS_WATCHED:
        yield _line(pools=[_unwatched(pool, each) for pool, each in idle.items()])
        pools = [pool for pool in pools if pool not in idle]
    for pool in pools:
        seconds = _SECONDS_FOR_IDLE_POOL if pool in idle else min(share, _SECONDS_FOR_BUSY_POOL)
        found = diagnose(pool, seconds)
        verdict = {"cause": found.cause, "more_workers_help": found.more_workers_help}
        yield _line(pools=[_fields(pool, found.stats) | verdict | {"text": str(found)}])


def _unwatched(pool: Pool, stats: PoolStats) -> dict[str, object]:
    text = f"Pool {stats.name!r}: healthy. It had no running or queued task, and was not watched."
    return _fields(pool, stats) | {"cause": "healthy", "more_workers_help": False, "text": text}


def _fields(pool: Pool, stats: PoolStats) -> dict[str, Any]:
    fields = asdict(stats)
    for name in ("max_workers", "core_workers", "queue_size"):
        limit = math.inf if fields[name] is None else size(fields[name])
        fields[name] = None if limit == math.inf else limit  # JSON has no infinity
    return fields | {"oldest_wait": pool.oldest_wait, "longest_run": longest_run(pool)}
