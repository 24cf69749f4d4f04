"""Reads one setting's value. Each reader raises a `ValueError` that says what it expected."""

import difflib
import math
import re
import reprlib
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta

_MAX_COUNT = 1_000_000_000
_UNIT_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_NO_LIMIT = ("-1", "none", "null", "")
_POLICIES = ("abort", "caller", "caller_runs", "discard", "discard_oldest", "block")


def suggest(word: str, valid: Collection[str]) -> str:
    """Return the end of an error message: the spelling nearest to `word`, and all valid ones."""
    return f"did you mean {nearest(word, valid)!r}? Valid: {', '.join(valid)}"


def nearest(word: str, valid: Collection[str]) -> str:
    return difflib.get_close_matches(word[:100].lower(), valid, n=1, cutoff=0)[0]


def misspelling_of(word: str, valid: Collection[str]) -> str | None:
    """Return the valid spelling that `word` was probably meant to be.

    "sise" and "proccesors" are misspellings. "processes", "watcher" and "max_queue_size" are not.
    """
    word = word[:100].lower()
    for match in difflib.get_close_matches(word, valid, n=1):
        likeness = difflib.SequenceMatcher(None, match, word).ratio()
        if likeness >= 0.85 or round((1 - likeness) * len(word + match)) <= 2:  # one wrong letter
            return match
    return None


def read_choice(value: object, what: str, choices: Collection[str]) -> str:
    word = _text(value).replace("-", "_")
    if word not in choices:
        raise ValueError(f"unknown {what} {reprlib.repr(value)}; {suggest(word, choices)}")
    return word


def read_policy(value: object) -> str:
    policy = read_choice(value, "policy", _POLICIES)
    return "caller_runs" if policy == "caller" else policy


def read_count(value: object, least: int, hint: str = "") -> int:
    text = _text(value)
    if not re.fullmatch(r"\+?[0-9](_?[0-9]){0,11}", text) or not least <= int(text) <= _MAX_COUNT:
        raise ValueError(
            f"expected a whole number from {least} to {_MAX_COUNT}{hint}, not {reprlib.repr(value)}"
        )
    return int(text)


def read_processors(value: object) -> int:
    """Round a fraction up, as for a container's quota."""
    text = _text(value)
    if not re.fullmatch(r"\+?[0-9]{1,6}(\.[0-9]{1,20})?", text) or float(text) == 0:
        raise ValueError(f"expected a number above 0, such as 4 or 1.5, not {reprlib.repr(value)}")
    return math.ceil(float(text))


def read_queue_size(value: object) -> int | None:
    if value is None or _text(value) in ("-1", "unbounded"):
        return None
    return read_count(value, 0, hint=", or -1 for no bound")


def read_duration(value: object) -> float:
    """Return seconds. A bare number is refused: other systems read it as milliseconds."""
    if isinstance(value, timedelta) and value >= timedelta(0):
        return value.total_seconds()
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,12})?)\s*(ms|[smhd])", _text(value))
    if not match:
        raise ValueError(
            "expected a duration with a unit, such as 500ms, 30s, 2m, 1h or 1d, "
            f"not {reprlib.repr(value)}"
        )
    return float(match[1]) * _UNIT_MILLISECONDS[match[2]] / 1000


def read_timeout(value: object, hint: str = "for no queue, set 'queue_size' to 0") -> float:
    if (seconds := read_duration(value)) == 0:
        raise ValueError(f"expected a duration above zero; {hint}")
    return seconds


def read_rate(value: object) -> float | None:
    """Return starts a second."""
    text = _text(value)
    if text in _NO_LIMIT:
        return None
    match = re.fullmatch(r"\+?([0-9._]{1,25}(?:e[-+]?[0-9]{1,2})?)\s*(?:/\s*([a-z]{1,2}))?", text)
    with suppress(ValueError):
        if match and (match[2] or "s") in _UNIT_MILLISECONDS and float(match[1]) > 0:
            return float(match[1]) * 1000 / _UNIT_MILLISECONDS[match[2] or "s"]
    raise ValueError(
        "expected starts a second above 0, such as 10, 0.5 or 100/m, or -1 for no limit, "
        f"not {reprlib.repr(value)}"
    )


def read_warn_after(value: object) -> float | None:
    return None if _text(value) in _NO_LIMIT else read_timeout(value, "-1 turns it off")


def _text(value: object) -> str:
    """Spell a scalar one way, so that quotes and letter case make no difference."""
    return value.strip().lower() if isinstance(value, str) else reprlib.repr(value).lower()
