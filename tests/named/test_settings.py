import json
import sys
import tomllib
from datetime import timedelta

import pytest
import yaml

from pyworkq import Registry

YAML = """\
processors: 6
threadpool:
  index: {type: fixed, size: 30, queue: 1000, reject_policy: caller}
  warmer: {core: 1, max: 8, keep_alive: 2m}
  ingest: {type: blocking, min: 1, size: 30, wait_time: 30s}
"""
TOML = """\
processors = 6

[thread_pool]
index = {type = "fixed", size = 30, queue_size = 1_000, policy = "caller_runs"}
warmer.max = 8
"warmer.keep_alive" = "120s"

[thread_pool.ingest]
type = "blocking"
size = 30
wait_time = "0.5m"
"""
DOTTED = """\
processors: 6
thread_pool.index.size: 30
thread_pool.index: {queue: 1000, reject_policy: caller}
threadpool:
  warmer.max: 8
  warmer.keep_alive: 120000ms
  ingest: {type: blocking, size: 30, wait_time: 30 s}
  search:
"""


def load(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Registry.from_file(path)


def arguments(registry, name):
    return registry._settings.pools[name].arguments


def test_the_reference_example_is_read_as_written(tmp_path):
    registry = load(tmp_path, "pools.yaml", YAML)
    assert registry.processors == 6
    expected = {
        "index": {"size": 30, "queue_size": 1000, "policy": "caller_runs"},
        "warmer": {"core": 1, "max": 8, "keep_alive": 120},
        "ingest": {"min": 1, "size": 30, "queue_size": 1000, "wait_time": 30},
    }
    unset = dict.fromkeys(["queue_timeout", "rate", "rate_per_key", "warn_after"]) | {"per_key": 1}
    for name, values in expected.items():
        assert arguments(registry, name) == values | unset


SAME = {
    "pools.toml": TOML,
    "dotted.yml": DOTTED,
    "UPPER.YAML": YAML,
    "bom.yaml": "\ufeff" + YAML,
    "bom.toml": "\ufeff" + TOML,
    "crlf.yaml": YAML.replace("\n", "\r\n"),
    "crlf.toml": TOML.replace("\n", "\r\n"),
    "case.yaml": YAML.replace("fixed", "FIXED").replace("caller", "Caller").replace("2m", "2M"),
    "quoted.yaml": YAML.replace(": 30,", ': "30",').replace(": 6", ": ' 6 '"),
    "quoted.toml": TOML.replace("= 30", '= "30"'),
    "cr.yaml": YAML.replace("\n", "\r"),
    "cr.toml": TOML.replace("\n", "\r"),
    "no-break-spaces.yaml": YAML.replace(" ", "\xa0"),
    "no-break-spaces.toml": TOML.replace(" ", "\xa0"),
    "space-before-colon.yaml": YAML.replace(":", "\u202f:"),
    "zero-width.yaml": YAML.replace("size", "\u200bsize"),
    "tabs-between.yaml": YAML.replace(": ", ":\t").replace("\n", "\t\n"),
    "markers.yaml": f"---\n{YAML}---\n",
    "pools.json": json.dumps(tomllib.loads(TOML), indent="\t"),
    "node.yaml": YAML.replace("processors", "node.processors"),
    "fraction.yaml": YAML.replace("processors: 6", "node: {name: a, processors: 5.25}"),
    "constructor.yaml": YAML.replace("size: 30", "max_workers: 30")
    .replace("max:", "max_workers:")
    .replace("core:", "core_workers:")
    .replace("min:", "core_workers:"),
    "addresses.toml": f"hosts = {['10.0.0.1'] * 100}\n{TOML}",
    "not-octal.yaml": YAML.replace("size: 30", "size: 030"),
    "merged.yaml": YAML.replace("index: {", "index: {<<: &big {size: 30}, ")
    .replace("fixed, size: 30", "fixed")
    .replace("min: 1, size: 30", "min: 1, <<: [{min: 7}, *big]"),
}


@pytest.mark.parametrize("name", SAME)
def test_other_spellings_read_the_same(tmp_path, name):
    assert load(tmp_path, name, SAME[name])._settings == load(tmp_path, "a.yaml", YAML)._settings


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.yaml", ""), ("a.yaml", "# none\n"), ("a.yaml", "thread_pool:\n"), ("a.toml", "")],
)
def test_an_empty_file_gives_the_built_in_pools(tmp_path, name, text):
    assert load(tmp_path, name, text)._settings == Registry()._settings


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("500ms", 0.5), ("1.5s", 1.5), ("2m", 120), ("1h", 3600), ("1d", 86400), (timedelta(0, 9), 9)],
)
def test_durations_become_seconds(value, seconds):
    registry = Registry({"thread_pool.warmer.keep_alive": value})
    assert arguments(registry, "warmer")["keep_alive"] == seconds


@pytest.mark.parametrize("value", ["-1", "'-1'", "null", "Unbounded"])
def test_a_queue_can_be_unbounded(tmp_path, value):
    registry = load(tmp_path, "a.yaml", f"thread_pool.index.queue: {value}")
    assert arguments(registry, "index")["queue_size"] is None


def test_a_pool_may_have_a_name_that_yaml_reads_as_a_boolean(tmp_path):
    assert "no" in load(tmp_path, "a.yaml", "thread_pool: {no: {type: cached}}")


NODE = """\
cluster.name: shop
cluster.thread_pool.snapshot.max: 3
node:
  name: ${HOSTNAME}
  roles: [data, ingest]
  processors: 16
discovery.type: single-node
index.number_of_shards: 1
search.max_buckets: 20000
xpack.security.crypto.thread_pool.size: 2
plugins.security.nodes_dn:
  - "CN=a.example.com"
processes: 3
threads: 4
thread_pool:
  write.queue_size: 2000
  force_merge.queue_size: 10
  management.max: 7
  search_coordination: {size: 3}
"""


def test_a_current_node_file_is_read_among_its_other_keys(tmp_path):
    with load(tmp_path, "elasticsearch.yml", NODE) as registry:
        stats = {name: registry[name].stats() for name in {*registry} - {*Registry()} | {"write"}}
    assert {name: (pool.max_workers, pool.queue_size) for name, pool in stats.items()} == {
        "write": (16, 2000),
        "force_merge": (2, 10),
        "management": (7, None),
        "search_coordination": (3, 1000),
    }


@pytest.mark.parametrize(
    ("key", "pool"),
    [
        ("esql_worker.queue_size", "esql_worker"),
        ("watcher.size", "watcher"),
        ("snapshot_upload.max", "snapshot_upload"),
        ("sql-worker.size", "sql-worker"),
        ("ml_commons.opensearch_ml_predict.queue_size", "opensearch_ml_predict"),
        ("search.max_queue_size", None),
        ("search.min_queue_size", None),
        ("search.auto_queue_frame_size", None),
        ("search.target_response_time", None),
        ("write.ewma_alpha", None),
        ("estimated_time_interval", None),
        ("estimated_time_interval.warn_threshold", None),
        ("scheduler.warn_threshold", None),
    ],
)
def test_a_key_that_only_a_server_knows_is_logged_and_left_out(tmp_path, caplog, key, pool):
    plain = load(tmp_path, "plain.yml", NODE)
    assert caplog.messages == []
    registry = load(tmp_path, "node.yml", f"{NODE}  {key}: 7\n")
    assert registry._settings.pools == plain._settings.pools
    [message] = caplog.messages
    assert "node.yml" in message and message.endswith(f": 'thread_pool.{key}'")
    if pool:
        with pytest.raises(KeyError, match=f"'thread_pool.{key}' was left out.*needs a 'type'"):
            registry[pool]


def test_the_log_of_left_out_keys_is_one_short_line(caplog):
    Registry({"thread_pool": {f"plugin\n{n}": {"size": 1} for n in range(60)}})
    [message] = caplog.messages
    assert message.isprintable() and message.endswith("49.size' and 10 more")


def test_a_reload_cannot_leave_out_a_pool_that_is_in_use():
    with Registry({"thread_pool.mail.type": "fixed"}) as registry:
        registry["mail"]
        with pytest.raises(ValueError, match="cannot be removed"):
            registry.reload({"thread_pool.mail.size": 2})


def test_a_pool_with_a_type_takes_nothing_from_a_server_pool_of_its_name():
    registry = Registry({"processors": 2, "thread_pool.analyze.type": "fixed"})
    assert arguments(registry, "analyze").items() >= {"size": 10, "queue_size": None}.items()


def test_pools_with_the_same_defaults_are_set_apart():
    registry = Registry({"processors": 2, "thread_pool.warmer.max": 9})
    assert arguments(registry, "snapshot")["max"] == 1


def test_another_programs_keys_need_not_be_text():
    assert Registry({404: "missing", "pages": {500: "broken"}, "processors": 3}).processors == 3


MISTAKES = [
    ("node.procesors: 2", "'node.procesors'", "did you mean 'node.processors'"),
    ("nodes: {processors: 2}", "'nodes.processors'", "did you mean 'node.processors'"),
    ("node_processors: 2", "'node_processors'", "did you mean 'node.processors'"),
    ("node.thread_pool.get.size: 2", "'node.thread_pool.get.size'", "did you mean 'thread_pool'"),
    ("thread.pool.get.size: 2", "'thread.pool.get.size'", "did you mean 'threadpool'"),
    ("Thread-Pool.get.size: 2", "'Thread-Pool.get.size'", "did you mean 'threadpool'"),
    ("processors: 2\nnode.processors: 2", "'node.processors'", "duplicate of"),
    ("node.processors: ${CPUS}", "'node.processors'", "not '${CPUS}'"),
    ("thread_pool.a: {type: fixed, max_queue_size: 5}", ".max_queue_size'", "unknown key"),
    ("thread_pool.write.queuesize: 5", ".queuesize'", "did you mean 'queue_size'"),
    ("thread_pool.write: {queue_size:2000}", ":2000'", "did you mean 'queue_size'"),
    ("```yaml\nprocessors: 2\n```", "line 1", "'```yaml'"),
    ("thread_pool.wirte.size: 5", ".wirte.size'", "did you mean 'write'"),
    ("thread_pool.gte.size: 5", ".gte.size'", "did you mean 'get'"),
    ("thread_pool.Search.size: 5", ".Search.size'", "did you mean 'search'"),
    ("thread_pool.mail.typ: fixed", ".mail.typ'", "did you mean 'type'"),
    ("thread_pool.mail.kind: fixed", ".mail.kind'", "did you mean 'type'"),
    ("thread_pool:\n get:\n size: 5", "'thread_pool.size'", "check the indentation"),
    ("thread_pool.type:", "'thread_pool.type'", "a pool's name before 'type'"),
    ("thread_pool.get: {size: 1, max_workers: 1}", ".max_workers'", "duplicate of"),
    ("thread_pool.get.core_workers: 1", ".core_workers'", "fixed has no such setting"),
    ("thread_pool.get:\n  size:30", "'thread_pool.get'", "a space after the colon"),
    ("procesors: 2", "'procesors'", "did you mean 'processors'"),
    ("thread_pools: {get: {size: 2}}", "'thread_pools.get'", "did you mean 'thread_pool'"),
    ("index: {size: 2}", "'index.size'", "did you mean 'thread_pool.index.size'"),
    ("thread_pool.index.sise: 2", "'thread_pool.index.sise'", "did you mean 'size'"),
    ("thread_pool.index.SIZE: 2", "'thread_pool.index.SIZE'", "did you mean 'size'"),
    ("thread_pool.index.kind: fixed", "'thread_pool.index.kind'", "did you mean 'type'"),
    ("thread_pool.serach.size: 2", "'thread_pool.serach.size'", "did you mean 'search'"),
    ("thread_pool.a.type: fixd", "'thread_pool.a.type'", "did you mean 'fixed'"),
    ("thread_pool.get.policy: abrot", "'thread_pool.get.policy'", "did you mean 'abort'"),
    ("thread_pool.warmer.size: 2", "'thread_pool.warmer.size'", "it takes core, max"),
    ("thread_pool.warmer.queue: 2", "'thread_pool.warmer.queue'", "scaling has no such setting"),
    ("thread_pool.warmer.keep_alive: 2mins", ".keep_alive'", "such as 500ms, 30s, 2m"),
    ("thread_pool.warmer.keep_alive: 5millis", ".keep_alive'", "such as 500ms"),
    ("thread_pool.warmer.keep_alive: 30", ".keep_alive'", "with a unit"),
    ("thread_pool.warmer.keep_alive: -3s", ".keep_alive'", "expected a duration"),
    ("thread_pool.warmer.keep_alive: 1:30", ".keep_alive'", "expected a duration"),
    ("thread_pool.warmer: {core: 9, max: 2}", ".warmer.core'", "core (9) is above max (2)"),
    ("thread_pool.generic.max: 2", ".generic.max'", "core (4) is above max (2)"),
    ("thread_pool.a: {type: blocking, min: 3, size: 2}", ".a.min'", "min (3) is above size (2)"),
    ("processors: 0", "'processors'", "a number above 0"),
    ("thread_pool.get.size: 0", ".size'", "whole number from 1"),
    ("thread_pool.get.size: 2.5", ".size'", "whole number"),
    ("thread_pool.get.size: true", ".size'", "whole number"),
    ("thread_pool.get.size: [1]", ".size'", "whole number"),
    ("thread_pool.get.size: " + "9" * 5000, ".size'", "whole number"),
    ("thread_pool.get.queue: -2", ".queue'", "-1 for no bound"),
    ("thread_pool.get.queue: 1,000", ".queue'", "whole number"),
    ("thread_pool.get.queue:", ".queue'", "whole number"),
    ("thread_pool.get: 5", "'thread_pool.get'", "expected a mapping"),
    ("thread_pool.a.b.type: fixed", "'thread_pool.a.b.type'", "no dot in the pool's name"),
    ("thread_pool:\n get: {size: 1, size: 2}", "line 2", "duplicate key 'size'"),
    ("thread_pool:\n get: {size: 1}\n get: {queue: 2}", "line 3", "duplicate key 'get'"),
    ("thread_pool.get: {queue: 1, queue_size: 1}", ".queue_size'", "duplicate of"),
    ("thread_pool.get.size: 1\nthreadpool: {get: {size: 1}}", "'threadpool.get.size'", "duplicate"),
    ("processors: !!python/object/apply:os.getpid []", "line 1", "not allowed"),
    ("- processors", "expected a mapping", "['processors']"),
    ("processors: [}", "not valid YAML", "line 1"),
    ("processors: " + "[" * 600, "nested", "too deeply"),
    ("thread_pool: &loop {a: *loop}", "nested", "too deeply"),
    ("a: *missing", "line 1", "undefined alias"),
    ("a: {<<: 5}", "line 1", "must refer to a mapping"),
    ("[a]: 1", "line 1", "must be plain text"),
]


@pytest.mark.parametrize(("text", "key", "advice"), MISTAKES, ids=[m[0][:50] for m in MISTAKES])
def test_a_mistake_names_the_file_the_key_and_the_remedy(tmp_path, text, key, advice):
    with pytest.raises(ValueError) as raised:
        load(tmp_path, "pools.yaml", text)
    message = str(raised.value)
    assert message.startswith(f"{tmp_path / 'pools.yaml'}: ")
    assert key in message
    assert advice in message
    assert len(message) < 500


BLOCK = """\
cluster.name: shop
thread_pool:
  write:
    size: 30

    queue_size: 500
  search:
    size: 12
"""
SLIPS = [
    ("cluster.name: ", "cluster.name:", 2, "the line before.*space after a colon"),
    ("thread_pool:", "thread_pool", 2, "space after a colon"),
    ("size: 30", "size:30", 6, "the line before.*space after a colon"),
    ("size: 30", "size = 30", 6, "the line before.*space after a colon"),
    ("size: 30", "size\uff1a30", 6, "the line before.*space after a colon"),
    ("size: 30", "size: '30", 4, "end of stream"),
    ("size: 30", "size: 30\x1a", 4, "character '.x1a'"),
    ("size: 500", "size:500", 6, "space after a colon"),
    ("    queue", "\tqueue", 6, "tabs"),
    ("    queue", "     queue", 6, "indentation"),
    ("    queue", "   queue", 6, "indentation"),
    ("  search:", "---\nsearch:", 8, "second document"),
]


@pytest.mark.parametrize("libyaml", [True, False])
@pytest.mark.parametrize(("right", "wrong", "line", "cause"), SLIPS)
def test_a_slip_is_blamed_on_its_line(tmp_path, monkeypatch, libyaml, right, wrong, line, cause):
    if not libyaml:
        monkeypatch.delattr(yaml, "CSafeLoader", raising=False)
    with pytest.raises(ValueError, match=f"line {line}: .*{cause}"):
        load(tmp_path, "a.yaml", BLOCK.replace(right, wrong))


def numbered(line, count):
    return "".join(line.format(n) for n in range(count))


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
BAD_FILES = {
    "twice.toml": ("[thread_pool.get]\nsize = 1\nsize = 2\n", "overwrite.*line 3.*'size = 2'"),
    "twice-at-end.toml": ("[thread_pool.get]\nsize = 1\nsize = 2", "overwrite.*'size = 2'"),
    "table-twice.toml": ("[thread_pool.get]\n[thread_pool.get]\n", "twice.*thread_pool.get"),
    "unquoted.toml": ("thread_pool.warmer.keep_alive = 2m\n", "not valid TOML.*keep_alive"),
    # These would be slow to parse. The "?" at the end shows that they are refused before that.
    "dotted.toml": ("a." * 49_000 + "?", "nested too deeply"),
    "quoted-parts.toml": ("""'a' . "\\"" . """ * 5000 + "?", "nested too deeply"),
    "behind-a-string.toml": ("a = ['''\n#''', {" + "a." * 9000 + "?", "nested too deeply"),
    "deep.toml": ("a = " + "[" * 99_000, "nested too deeply"),
    "deep.json": ("[" * 99_000, "nested too deeply"),
    "deep.yaml": ("- " * 49_000, "line 1: .*nested too deeply"),
    "number.toml": ("processors = " + "9" * 99_000, "99000 digits"),
    "number.json": ('{"processors": ' + "9" * 99_000 + "}", "99000 digits"),
    "laughs.yaml": (LAUGHS, "aliases expand"),
    "long-alias.yaml": (f"a: &a {'x' * 40_000}\nb: [*a, *a]", "aliases expand"),
    "merges.yaml": (
        "a: &a\n" + numbered(" k{}: 1\n", 5000) + "b: {<<: [*a, *a, *a]}",
        "aliases expand",
    ),
    "twice.json": ('{"processors": 1, "processors": 2}', "duplicate key 'processors'"),
    "comment.json": ("{\n// none\n}", "not valid JSON.*line 2"),
    "extra-comma.json": ('{\n"a": 1,\n\n}', 'not valid JSON.*near .*"a": 1'),
    "no-comma.json": ('{\n"a": 1\n"b": 2}', "',' delimiter: line 3.*\"a\": 1"),
    "latin1.toml": (b"processors = 1\r\n# caf\xe9\r\n", "line 2: .*UTF-8"),
    "utf16.yaml": (YAML.encode("utf-16"), "UTF-8"),
    "pools.ini": ("", r"\.toml, \.yaml, \.yml or \.json"),
    "large.toml": ("#" * 100_001, "100,000 characters"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_by_name(tmp_path, name):
    content, problem = BAD_FILES[name]
    with pytest.raises(ValueError, match=f"{name}: .*{problem}"):
        load(tmp_path, name, content)


def test_a_file_of_exactly_the_limit_is_read(tmp_path):
    assert load(tmp_path, "a.toml", "processors = 3\n".ljust(100_000, "#")).processors == 3


@pytest.mark.parametrize("value", [True, 2.0, None, float("nan"), 10**5000], ids=type)
def test_a_mapping_is_checked_like_a_file(value):
    with pytest.raises(ValueError, match=r"settings: 'thread_pool\.get\.size'"):
        Registry({"thread_pool": {"get": {"size": value}}})


def test_a_path_in_place_of_a_mapping_points_to_from_file():
    with pytest.raises(TypeError, match="from_file"):
        Registry("pools.toml")


def test_only_yaml_needs_pyyaml(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    monkeypatch.delitem(sys.modules, "pyworkq._named.settings_yaml", raising=False)
    assert load(tmp_path, "a.toml", TOML).processors == 6
    with pytest.raises(ImportError, match=r"pyworkq\[yaml\]"):
        load(tmp_path, "a.yaml", YAML)


def test_a_queue_timeout_of_zero_is_refused_before_the_pool_is_used():
    with pytest.raises(ValueError, match=r"'thread_pool\.search\.queue_timeout'.*above zero"):
        Registry({"thread_pool.search.queue_timeout": "0s"})


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("5", 5),
        ("0.5", 0.5),
        ("'120/m'", 2),
        ("10 / S", 10),
        ("1e3", 1000),
        ("-1", None),
        ("", None),
    ],
)
def test_rate_as_people_write_it(tmp_path, text, rate):
    registry = load(tmp_path, "pools.yaml", f"thread_pool.search.rate: {text}")
    assert arguments(registry, "search")["rate"] == rate


@pytest.mark.parametrize(
    ("key", "value"),
    [("rate", 0), ("rate", "fast"), ("rate", "1/week"), ("per_key", 0), ("warn_after", 30)],
)
def test_a_bad_rate_limit_or_warning_names_its_key(key, value):
    with pytest.raises(ValueError, match=f"thread_pool.search.{key}"):
        Registry({f"thread_pool.search.{key}": value})


def test_a_reload_changes_the_rate_the_limit_for_keys_and_the_warning():
    with Registry() as registry:
        pool = registry["search"]._pyworkq_pool
        registry.reload({"thread_pool.search": {"rate_per_key": "30/m"}})
        assert pool.sizing.rate_per_key == 0.5
        registry.reload({"thread_pool.search": {"rate": 5, "per_key": 2, "warn_after": "1m"}})
        assert (pool.sizing.rate, pool.sizing.per_key, pool.sizing.warn_after) == (5, 2, 60)
