"""Reads a TOML or YAML settings file into nested mappings."""

import itertools
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import yaml

MAX_FILE_BYTES = 1_000_000
# More than a file of that size can spell out, so that only aliases get here.
_MAX_YAML_NODES = 500_000
# tomllib's time and memory grow with the square of a dotted key's length.
_MAX_DOTS_IN_TOML_LINE = 200
_YAML_TAG = "tag:yaml.org,2002:"


def read_settings_file(path: Path) -> object:
    """Return the file's content. A `ValueError` says what is wrong; the caller names the file."""
    parse = {".toml": _parse_toml, ".yaml": _parse_yaml, ".yml": _parse_yaml}.get(
        path.suffix.lower()
    )
    if parse is None:
        raise ValueError("the name must end in .toml, .yaml or .yml")
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError("the file is over the limit of 1 MB")
    try:
        return parse(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"save the file as UTF-8 ({error})") from None
    except RecursionError:
        raise ValueError("the settings are nested too deeply") from None


def _parse_toml(text: str) -> object:
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if line.count(".") > _MAX_DOTS_IN_TOML_LINE and not line.lstrip().startswith("#"):
            raise ValueError(f"the settings are nested too deeply at line {number}")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # tomllib gives a duplicate's position but not its key, so quote the line.
        position = re.search(r"at line (\d+)", str(error))
        line = lines[int(position[1]) - 1] if position else lines[-1]
        problem = "duplicate key" if re.search("overwrite|twice", str(error)) else "not valid TOML"
        raise ValueError(f"{problem}: {error}: {line.strip()[:80]!r}") from None


def _parse_yaml(text: str) -> object:
    try:
        import yaml
    except ImportError as error:
        raise ImportError("YAML settings need PyYAML: pip install 'pyworkq[yaml]'") from error
    try:
        # Nodes, not objects: loading would keep the last of two equal keys in silence, and read
        # 010 as 8, 1:30 as 90 and a pool named "no" as False.
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"not valid YAML: {error}") from None
    return {} if root is None else _from_node(root, "", itertools.count())


def _from_node(node: "yaml.Node", path: str, visits: Iterator[int]) -> object:
    """Convert a node to dicts and lists, with every scalar but `null` left as text."""
    if next(visits) > _MAX_YAML_NODES:
        raise ValueError(f"aliases expand to more than {_MAX_YAML_NODES:,} values")
    if not node.tag.startswith(_YAML_TAG) or "python/" in node.tag:
        raise ValueError(f"line {node.start_mark.line + 1}: the tag {node.tag!r} is not allowed")
    if isinstance(node.value, str):
        return None if node.value and node.tag == f"{_YAML_TAG}null" else node.value
    if node.tag == f"{_YAML_TAG}seq":
        return [_from_node(item, path, visits) for item in node.value]
    if node.tag != f"{_YAML_TAG}map":
        raise ValueError(f"line {node.start_mark.line + 1}: the tag {node.tag!r} is not allowed")

    mapping: dict[str, object] = {}
    for key_node, value_node in node.value:
        key, line = key_node.value, key_node.start_mark.line + 1
        if not isinstance(key, str):
            raise ValueError(f"line {line}: a key must be plain text")
        if key in mapping:
            raise ValueError(f"duplicate key {path + key!r} at line {line}")
        mapping[key] = _from_node(value_node, f"{path}{key}."[-200:], visits)

    merged = mapping.pop("<<", [])
    for defaults in merged if isinstance(merged, list) else [merged]:
        if not isinstance(defaults, dict):
            raise ValueError(f"{path + '<<'!r} must refer to a mapping")
        for key, value in defaults.items():
            mapping.setdefault(key, value)
    return mapping
