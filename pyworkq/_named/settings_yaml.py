"""Reads YAML into dicts and lists, with every scalar but `null` left as text.

It works from the parser's events. Loading would keep the last of two equal keys in silence, read
010 as 8, 1:30 as 90 and a pool named "no" as False, and could not be stopped at a limit.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from pyworkq._named.settings_limits import MAX_DEPTH, MAX_ITEMS, TOO_DEEP, TOO_MANY
from pyworkq._named.settings_values import KeyAtLine

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {None, "!"} | {
    _TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq", "merge")
}
_NULLS = ("~", "null", "Null", "NULL")
_LINE_END = "[\n\x85\u2028\u2029]"
_CHARACTERS_PER_ITEM = 100  # so that aliases cannot multiply a long text for free
_MAX_DIRECTIVES = 100  # libyaml compares each with all the others before its first event


def parse_yaml(text: str) -> object:
    if len(re.findall(f"{_LINE_END}%", text)) > _MAX_DIRECTIVES:
        raise ValueError(f"the file has more than {_MAX_DIRECTIVES} '%' directives")
    reader = _Reader(text)
    try:
        return reader.document()
    except yaml.reader.ReaderError as error:
        character = chr(error.character)
        line = text.count("\n", 0, text.find(character)) + 1
        raise ValueError(f"line {line}: the character {character!r} is not allowed") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, reader.event, text) from None


class _Reader:
    def __init__(self, text: str) -> None:
        self._events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, tuple[object, int]] = {}  # a value, and the items in it
        self._items = 0
        self.event: Any = None

    def document(self) -> object:
        content: object = ""
        for _ in self._until(yaml.StreamEndEvent):
            if isinstance(self.event, yaml.NodeEvent):
                start, value = self.event, self._value("", 0)
                if content and value:
                    raise _error(start, "a second document begins; remove the '---' above it")
                content = content or value
        return content or {}

    def _until(self, end: type[yaml.Event]) -> Iterator[None]:
        """Step through the events before `end`."""
        while not isinstance(self._advance(), end):
            yield

    def _advance(self) -> object:
        self.event = next(self._events)
        return self.event

    def _value(self, path: str, depth: int) -> object:
        """Read the value that the current event begins."""
        event, items_before = self.event, self._items
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _error(event, f"no anchor {event.anchor!r:.80} ends before this alias")
            value, items = self._anchors[event.anchor]
            self._count(items, f"{TOO_MANY} once its aliases expand")
            return value
        if event.tag not in _PLAIN_TAGS:
            raise _error(event, f"the tag {event.tag!r:.80} is not allowed")
        if depth > MAX_DEPTH:
            raise _error(event, TOO_DEEP)

        self._count(1 + len(getattr(event, "value", "")) // _CHARACTERS_PER_ITEM, TOO_MANY)
        if isinstance(event, yaml.ScalarEvent):
            may_be_null = event.implicit[0] or event.tag == f"{_TAG}null"
            value = None if may_be_null and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(path, depth + 1) for _ in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(path, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._items - items_before
        return value

    def _mapping(self, path: str, depth: int) -> dict[str, object]:
        mapping: dict[str, object] = {}
        defaults: list[tuple[str, object]] = []
        for _ in self._until(yaml.MappingEndEvent):
            start, key = self.event, self._value(path, depth)
            key = getattr(start, "value", key)  # a key spelled "null" is text too
            if not isinstance(key, str):
                raise _error(start, "a key must be plain text")
            full_key = (path + key)[-200:]
            if key in mapping:
                raise _error(start, f"duplicate key {full_key!r}")
            self._advance()
            value = self._value(f"{full_key}.", depth)
            mapping[KeyAtLine(key, start.start_mark.line + 1)] = value
            if key == "<<":
                for merged in value if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise _error(start, f"{full_key!r} must refer to a mapping")
                    defaults.extend(merged.items())
        mapping.pop("<<", None)
        for key, value in defaults:
            mapping.setdefault(key, value)
        return mapping

    def _count(self, items: int, problem: str) -> None:
        self._items += items
        if self._items > MAX_ITEMS:
            raise _error(self.event, problem)


def _error(event: Any, problem: str) -> ValueError:
    return ValueError(f"line {event.start_mark.line + 1}: {problem}")


def _syntax_error(error: Any, last_event: Any, text: str) -> ValueError:
    """Blame the line with the mistake, which is often above the one where the parser gave up."""
    lines = re.split(_LINE_END, text.rstrip())
    mark, problem, context = error.problem_mark, error.problem, error.context or ""
    no_colon = "expected 'key: value', with a space after the colon"
    if "simple key" in context:
        mark, problem = error.context_mark, no_colon
    elif "quoted scalar" in context:
        mark = error.context_mark
    elif "flow" in context and error.context_mark.line < mark.line:
        problem += f" for the bracket at line {error.context_mark.line + 1}"
    elif text[mark.index : mark.index + 1] == "\t":
        problem = "use spaces, not tabs"
    elif problem.startswith("mapping values"):
        # A line with no key runs on into the next key.
        start = last_event.start_mark
        if start.line < mark.line and not lines[start.line][: start.column].strip():
            mark, problem = start, no_colon
        else:
            problem += "; check the indentation"
    elif "block" in context:
        problem += "; check the indentation"
    line = min(mark.line + 1, len(lines))
    return ValueError(
        f"line {line}: not valid YAML: {problem[:200]}: {lines[line - 1].strip()[:80]!r}"
    )
