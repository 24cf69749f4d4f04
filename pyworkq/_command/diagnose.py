"""`pyworkq diagnose`."""

import json
from typing import Any

from pyworkq._command.asking import CannotAsk, ask_family, no_pool
from pyworkq._inspect.answers import POOLS_QUESTION, diagnose_question
from pyworkq._observe.text import printable

_MOST_NAMES = 20


def show(pid: int, name: str | None, timeout: float, as_json: bool) -> list[str]:
    """Print the diagnoses, and return the problems with processes that gave none."""
    found, problems = ask_family(pid, diagnose_question(name), timeout, _read)
    if not found and problems:
        return problems
    if not found and name is not None:
        names, _ = ask_family(pid, POOLS_QUESTION, timeout, lambda _, pool: repr(pool["name"]))
        names = sorted(set(names))
        if len(names) > _MOST_NAMES:
            names[_MOST_NAMES:] = [f"and {len(names) - _MOST_NAMES} more"]
        listing = ", ".join(names) or "none"
        raise CannotAsk(f"process {pid} has no pool named {name!r}. It has {listing}")
    text = "\n\n".join(map(_text, found)) or no_pool(pid)
    print(json.dumps(found, indent=2) if as_json else text)
    return problems


def _read(pid: int, pool: dict[str, Any]) -> dict[str, Any]:
    return pool | {"pid": pid, "text": str(pool["text"])}


def _text(diagnosis: dict[str, Any]) -> str:
    lines = map(printable, diagnosis["text"].split("\n"))
    return "\n".join([f"== Process {diagnosis['pid']}", *lines])
