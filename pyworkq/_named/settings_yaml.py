"""Reads YAML into dicts and lists, with every scalar but `null` left as text.

`yaml.safe_load` would keep the last of two equal keys in silence, and would read 010 as 8, 1:30
as 90 and a pool named "no" as False.
"""

import re
from typing import Any

import yaml

_BASIC_TAG = re.compile("tag:yaml.org,2002:(str|int|float|bool|null|map|seq)")
_MAX_DEPTH = 32


def parse_yaml(text: str, limit: int) -> object:
    """Refuse a text that holds more than `limit` characters once its aliases are expanded."""

    def convert(node: yaml.Node) -> Any:
        nonlocal limit
        limit -= max(len(node.value), 1) if isinstance(node, yaml.ScalarNode) else 1
        if limit < 0:
            raise _error(node, "the file is over the limit on its size once its aliases expand")
        if not _BASIC_TAG.fullmatch(node.tag):
            raise _error(node, f"the tag {node.tag!r:.80} is not allowed")
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value.lower() in ("~", "null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [convert(item) for item in node.value]
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(convert(key), str | None):
                raise _error(key, "a key must be plain text")
            if key.value in mapping:
                raise _error(key, f"duplicate key {key.value!r:.200}")
            mapping[key.value] = convert(value)
        merges = mapping.pop("<<", [])
        merges = merges if isinstance(merges, list) else [merges]
        if not all(isinstance(merged, dict) for merged in merges):
            raise _error(node, "'<<' must refer to a mapping")
        return {key: value for each in (*reversed(merges), mapping) for key, value in each.items()}

    try:
        loader, depth = getattr(yaml, "CBaseLoader", yaml.BaseLoader), 0
        for event in yaml.parse(text, loader):  # libyaml's composer crashes on deep nesting.
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                raise _error(event, f"the settings are nested too deeply, over {_MAX_DEPTH} levels")
        documents = [node for node in yaml.compose_all(text, loader) if node.value]
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(character := chr(error.character))) + 1
        raise ValueError(f"line {line}: the character {character!r} is not allowed") from None
    except yaml.MarkedYAMLError as error:
        # The scanner notices a missing colon or quote only on a later line.
        is_late = re.search("simple key|quoted scalar", error.context or "")
        mark: Any = error.context_mark if is_late else error.problem_mark
        found = "".join(text.splitlines()[mark.line : mark.line + 1])
        raise ValueError(
            f"line {mark.line + 1}: not valid YAML: {error.problem!s:.100}: {found!r:.80}. Check "
            "it and the line before for wrong indentation, tabs, or no space after a colon"
        ) from None
    if len(documents) > 1:
        raise _error(documents[1], "a second document begins; remove the '---' above it")
    return (convert(documents[0]) if documents else None) or {}


def _error(node: Any, problem: str) -> ValueError:
    return ValueError(f"line {node.start_mark.line + 1}: {problem}")
