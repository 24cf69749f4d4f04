"""What each kind of pool, and each pool that has a well-known name, is like by default."""

from typing import Any, NamedTuple

from pyworkq.pools import CACHED_MAX_WORKERS


class PoolSettings(NamedTuple):
    """A call to make: the function `kind` of `pyworkq.pools`, with these keyword arguments."""

    kind: str
    arguments: dict[str, Any]


# Every registry has these. The other well-known pools exist once the settings name them.
BUILT_IN = (
    *("generic", "write", "index", "bulk", "search", "get"),
    *("snapshot", "warmer", "refresh", "listener"),
)


def kind_defaults(processors: int) -> dict[str, dict[str, Any]]:
    """Return every key that each kind takes, with its default."""
    most = 5 * processors
    queued = {"queue_timeout": None}
    bounded = {"policy": "abort", **queued}
    kinds: dict[str, dict[str, Any]] = {
        "fixed": {"size": most, "queue_size": None, **bounded},
        "cached": {"core": 0, "max": CACHED_MAX_WORKERS, "keep_alive": 60.0, "policy": "abort"},
        "limited": {"core": 0, "max": most, "queue_size": 0, **bounded},
        "eager": {"core": 1, "max": most, "queue_size": 1000, "keep_alive": 60.0, **bounded},
        "scaling": {"core": 1, "max": most, "keep_alive": 300.0, **queued},
        "blocking": {"min": 1, "size": most, "queue_size": 1000, "wait_time": 60.0, **queued},
    }
    common = {"per_key": 1, "rate": None, "rate_per_key": None, "warn_after": None}
    return {kind: own | common for kind, own in kinds.items()}


def well_known_pools(processors: int) -> dict[str, PoolSettings]:
    """Return the pools of Elasticsearch and OpenSearch, whose files give no pool a type."""
    defaults = kind_defaults(processors)
    half = (processors + 1) // 2
    few = min(5, half)
    searchers = 3 * processors // 2 + 1

    def fixed(size: int, queue_size: int | None) -> PoolSettings:
        return PoolSettings("fixed", defaults["fixed"] | {"size": size, "queue_size": queue_size})

    def scaling(most: int, **others: float) -> PoolSettings:
        return PoolSettings("scaling", defaults["scaling"] | {"max": most, **others})

    pools = {
        "generic": scaling(min(max(4 * processors, 128), 512), core=4, keep_alive=30.0),
        "write write_coordination": fixed(processors, 10_000),
        "index": fixed(processors, 200),
        "bulk": fixed(processors, 50),
        "search": fixed(searchers, 1000),
        "get": fixed(processors, 1000),
        "snapshot warmer flush": scaling(few),
        "refresh listener": scaling(min(10, half)),
        "analyze": fixed(1, 16),
        "auto_complete": fixed(max(1, processors // 4), 100),
        "cluster_coordination": fixed(1, None),
        "force_merge": fixed(max(1, processors // 8), None),
        "index_searcher": fixed(2 * processors, 1000),
        "search_coordination": fixed(half, 1000),
        "search_throttled": fixed(1, 100),
        "search_worker": fixed(searchers, None),
        "system_read system_critical_read": fixed(few, 2000),
        "system_write system_write_coordination": fixed(few, 1000),
        "system_critical_write": fixed(few, 1500),
        "translog_sync": fixed(4 * processors, 10_000),
        "fetch_shard_started fetch_shard_store": scaling(2 * processors),
        "management": scaling(5),
        "merge": scaling(processors),
        "remote_purge remote_refresh_retry translog_transfer": scaling(half),
        "remote_recovery remote_state_read": scaling(2 * processors),
        "snapshot_deletion": scaling(min(max(4 * processors, 64), 256)),
        "snapshot_meta": scaling(min(3 * processors, 50), keep_alive=30.0),
    }
    return {name: pool for names, pool in pools.items() for name in names.split()}
