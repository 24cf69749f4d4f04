import concurrent.futures
import contextvars
import gc
import threading
import weakref

import pytest

import pyworkq
from pyworkq import Registry, RejectedExecutionError
from pyworkq._engine import live_pools

from ..support import wait_until


def sizes(pool):
    stats = pool.stats()
    return stats.core_workers, stats.max_workers, stats.queue_size


def with_pools(**pools):
    return {"processors": 4, "thread_pool": pools}


@pytest.mark.parametrize(
    ("processors", "generic", "search", "up_to_5", "up_to_10"),
    [
        (1, 128, 2, 1, 1),
        (7, 128, 11, 4, 4),
        (13, 128, 20, 5, 7),
        (40, 160, 61, 5, 10),
        (200, 512, 301, 5, 10),
    ],
)
def test_built_in_pools_follow_the_formulas(processors, generic, search, up_to_5, up_to_10):
    with Registry({"processors": processors}) as registry:
        assert {name: sizes(pool) for name, pool in registry.items()} == {
            "generic": (4, generic, None),
            "write": (processors, processors, 10_000),
            "index": (processors, processors, 200),
            "bulk": (processors, processors, 50),
            "search": (search, search, 1000),
            "get": (processors, processors, 1000),
            "snapshot": (1, up_to_5, None),
            "warmer": (1, up_to_5, None),
            "refresh": (1, up_to_10, None),
            "listener": (1, up_to_10, None),
        }
        assert registry["generic"]._pyworkq_pool.sizing.keep_alive == 30
        assert registry["warmer"]._pyworkq_pool.sizing.keep_alive == 300


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"type": "fixed"}, (20, 20, None)),
        ({"type": "cached", "max": 9}, (0, 9, 0)),
        ({"type": "limited", "core": 2, "queue": 3}, (2, 20, 3)),
        ({"type": "eager", "core": 2, "max": 5, "queue": 7, "queue_timeout": "9s"}, (2, 5, 7)),
        ({"type": "scaling"}, (1, 20, None)),
        ({"type": "blocking"}, (1, 20, 1000)),
    ],
    ids=str,
)
def test_every_kind_makes_a_working_pool_with_its_name(settings, expected):
    with Registry(with_pools(mail=settings)) as registry:
        pool = registry["mail"]
        assert sizes(pool) == expected
        assert pool.submit(lambda: threading.current_thread().name).result() == "mail_0"


def test_an_override_keeps_the_other_built_in_sizes_unless_it_changes_the_kind():
    settings = with_pools(index={"type": "fixed", "size": 9}, bulk={"type": "limited"})
    with Registry(settings) as registry:
        assert sizes(registry["index"]) == (9, 9, 200)
        assert sizes(registry["bulk"]) == (0, 20, 0)


def test_policy_and_wait_time_reach_the_pool():
    release = threading.Event()
    settings = with_pools(
        index={"size": 1, "queue": 0, "reject_policy": "caller"},
        ingest={"type": "blocking", "size": 1, "queue": 0, "wait_time": "10ms"},
    )
    with Registry(settings) as registry:
        registry["index"].submit(release.wait)
        registry["ingest"].submit(release.wait)
        try:
            assert registry["index"].submit(threading.get_ident).result() == threading.get_ident()
            with pytest.raises(RejectedExecutionError) as raised:
                registry["ingest"].submit(int)
        finally:
            release.set()
    assert raised.value.reason == "timeout"


def test_a_pool_is_made_on_first_use_and_only_once():
    def made():
        return [pool.executor() for pool in live_pools() if pool.name == "lazy"]

    start = threading.Barrier(8)

    def look_up(_):
        start.wait()
        return registry["lazy"]

    with Registry(with_pools(lazy={"type": "cached"})) as registry:
        assert "lazy" in registry
        assert len(registry) == len(list(registry)) == 11
        assert registry != Registry()
        assert made() == []
        with concurrent.futures.ThreadPoolExecutor(8) as users:
            assert set(users.map(look_up, range(8))) == set(made()) == {registry["lazy"]}


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(KeyError, match="did you mean 'search'"):
        Registry()["serach"]


def test_leaving_the_block_finishes_all_work_and_starts_no_more():
    with Registry() as registry:
        futures = [registry[name].submit(pow, 2, 3) for name in ("get", "generic") * 50]
    assert [future.result(0) for future in futures] == [8] * 100
    assert {registry[name].stats().state for name in ("get", "generic")} == {"terminated"}
    with pytest.raises(RuntimeError, match="after shutdown"):
        registry["search"]


def test_shutdown_can_cancel_what_is_queued():
    release = threading.Event()
    with Registry(with_pools(get={"size": 1})) as registry:
        registry["get"].submit(release.wait)
        queued = registry["get"].submit(int)
        registry.shutdown(wait=False, cancel_futures=True)
        release.set()
    assert queued.cancelled()


def test_drain_hands_back_what_every_pool_left_and_starts_no_more():
    release, started = threading.Event(), threading.Barrier(3)
    with Registry(with_pools(get={"size": 1}, write={"size": 1})) as registry:
        pools = registry["get"], registry["write"]
        running = [pool.submit(lambda: (started.wait(), release.wait())) for pool in pools]
        queued = [pool.submit(int) for pool in pools]
        started.wait()
        try:
            left = registry.drain(0)
        finally:
            release.set()
        assert [task.future for task in left.running] == running
        assert [task.future for task in left.unstarted] == queued
        with pytest.raises(RuntimeError, match="after shutdown"):
            registry["search"]


def test_a_drain_with_a_bad_timeout_stops_nothing():
    with Registry() as registry:
        with pytest.raises(ValueError, match="timeout"):
            registry.drain(-1)
        assert registry["get"].submit(int).result() == 0


def test_a_drain_under_gevent_says_why_it_is_refused(monkeypatch):
    for module in ("_executor", "_compat.stdlib_mode"):
        monkeypatch.setattr(f"pyworkq.{module}.threads_are_green", lambda: True)
    with Registry(with_pools(mail={"type": "fixed"})) as registry:
        registry["mail"].submit(int)
        with pytest.raises(RuntimeError, match=r"gevent.*drain"):
            registry.drain(0)


def test_options_reach_every_pool_even_one_that_a_reload_adds(tmp_path):
    user, errors = contextvars.ContextVar("user"), []

    def fail():
        raise RuntimeError(user.get())

    path = tmp_path / "pools.toml"
    path.touch()
    with Registry.from_file(
        path, on_error=lambda task, error: errors.append(str(error)), copy_context=True
    ) as registry:
        registry.reload(with_pools(mail={"type": "blocking"}))
        for name in ("get", "mail"):
            user.set(name)
            registry[name].execute(fail)
    assert sorted(errors) == ["get", "mail"]


def test_a_bad_on_error_is_refused_before_any_pool_is_used():
    with pytest.raises(TypeError, match="on_error must be a callable"):
        Registry(on_error="log")


class Service:
    def __init__(self):
        self.errors = []
        self.pools = Registry(on_error=self.note)

    def note(self, task, error):
        self.errors.append(error)


def test_a_registry_does_not_keep_the_owner_of_its_on_error():
    service = Service()
    service.pools["get"].execute(int, "x")
    references = [weakref.ref(service), weakref.ref(service.pools["get"])]
    del service
    wait_until(lambda: gc.collect() is None or not any(each() for each in references))


def test_a_registry_keeps_an_on_error_that_nothing_else_holds():
    service = Service()
    errors, registry = service.errors, Registry(on_error=service.note)
    del service
    gc.collect()
    with registry:
        registry["get"].execute(int, "x")
    assert [type(error) for error in errors] == [ValueError]


def test_reload_resizes_a_live_pool_and_starts_its_queued_tasks(tmp_path, monkeypatch):
    path = tmp_path / "pools.toml"
    path.write_text("thread_pool.search = {size = 1, queue = 5}")
    monkeypatch.chdir(tmp_path)
    with Registry.from_file("pools.toml") as registry:
        monkeypatch.chdir(tmp_path.parent)
        pool, together = registry["search"], threading.Barrier(3, timeout=30)
        futures = [pool.submit(together.wait) for _ in range(3)]
        path.write_text("thread_pool.search.size = 3\nthread_pool.mail.type = 'cached'")
        registry.reload()
        assert {future.result() for future in futures} == {0, 1, 2}
        assert registry["search"] is pool
        assert sizes(pool) == (3, 3, 1000)
        assert "mail" in registry


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"type": "fixed", "size": 8, "queue": 0}, {"size": 2, "queue": -1}),
        ({"type": "cached", "max": 2}, {"core": 3, "keep_alive": "1s"}),
        ({"type": "limited", "max": 2}, {"core": 5, "max": 6, "queue": 4}),
        ({"type": "eager", "core": 6, "max": 8}, {"max": 2, "queue": 0}),
        ({"type": "scaling", "max": 2}, {"core": 5, "max": 9, "keep_alive": "1h"}),
        ({"type": "blocking"}, {"min": 0, "size": 2, "queue": 1}),
    ],
    ids=str,
)
def test_a_reloaded_pool_is_sized_like_a_new_one(before, after):
    changed = with_pools(mail={"type": before["type"], **after})
    with Registry(with_pools(mail=before)) as registry, Registry(changed) as fresh:
        pool = registry["mail"]
        registry.reload(changed)
        assert sizes(pool) == sizes(fresh["mail"])
        assert pool._pyworkq_pool.sizing.keep_alive == fresh["mail"]._pyworkq_pool.sizing.keep_alive


def test_reload_reads_the_mapping_again_and_follows_processors():
    settings = {"processors": 2}
    with Registry(settings) as registry:
        pool = registry["search"]
        settings["processors"] = 8
        registry.reload()
        assert (registry.processors, pool.stats().max_workers) == (8, 13)


@pytest.mark.parametrize(
    ("mail", "problem"),
    [
        ({"mail": {"type": "fixed", "size": 0}}, "thread_pool.mail.size"),
        ({"mail": {"type": "cached"}}, "'type' cannot change"),
        ({"mail": {"type": "fixed", "policy": "discard"}}, "'policy' cannot change"),
        ({}, "cannot be removed"),
    ],
)
def test_a_refused_reload_changes_nothing(mail, problem):
    with Registry(with_pools(mail={"type": "fixed"})) as registry:
        before = [sizes(registry["get"]), sizes(registry["mail"])]
        with pytest.raises(ValueError, match=problem):
            registry.reload(with_pools(get={"size": 9}, bulk={"size": 9}, **mail))
        assert [sizes(registry["get"]), sizes(registry["mail"])] == before
        assert registry["bulk"].stats().max_workers == 4
        registry.reload()  # The refused settings did not become the source.


def test_a_pool_that_is_not_in_use_can_change_in_any_way():
    with Registry(with_pools(mail={"type": "fixed"})) as registry:
        registry.reload(with_pools(search={"type": "scaling", "max": 3}))
        assert "mail" not in registry
        assert sizes(registry["search"]) == (1, 3, None)


def test_a_pool_that_was_shut_down_does_not_stop_a_reload():
    with Registry(with_pools()) as registry:
        registry["get"].shutdown()
        pool = registry["bulk"]
        registry.reload(with_pools(get={"size": 9}, bulk={"size": 9}))
        assert pool.stats().max_workers == 9


def test_report_has_a_row_for_each_live_pool():
    release, started = threading.Event(), threading.Event()
    settings = with_pools(**{name: {"type": "fixed", "size": 1} for name in ("r1", "r2", "r\n3")})
    with Registry(settings) as registry:
        registry["r1"].submit(lambda: (started.set(), release.wait()))
        registry["r1"].submit(int)
        registry["r2"].shutdown()
        registry["r\n3"].prestart()
        started.wait()
        header, *lines = (line.split() for line in pyworkq.report().splitlines())
        release.set()
    rows = {line[0]: dict(zip(header, line, strict=False)) for line in lines}
    expected = {"state": "running", "active": "1", "max": "1", "queued": "1", "queue_size": "-"}
    assert expected.items() <= rows["r1"].items()
    assert "r2" not in rows
    assert r"'r\n3'" in rows
