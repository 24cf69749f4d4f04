"""`pyworkq diagnose`."""

import json
from typing import Any

from pyworkq._command.asking import CannotAsk, Line, no_pool, survey
from pyworkq._observe.text import printable

_MOST_NAMES = 20


def show(pid: int, name: str | None, timeout: float, as_json: bool) -> list[str]:
    """Print the diagnoses, and return the problems with processes that gave none."""
    names: set[str] = set()

    def ask(line: Line) -> list[dict[str, Any]]:
        pools = line.pools()
        names.update(pool.name for pool in pools)
        # An odd name can also be given as `top` shows it.
        wanted = [pool for pool in pools if name in (None, pool.name, printable(pool.name))]
        return [diagnosis for pool in wanted for diagnosis in line.diagnose(pool)]

    found, problems = survey(pid, timeout, ask)
    if not found and problems:
        return problems
    if not found and name is not None:
        raise CannotAsk(f"process {pid} has no pool named {name!r}. It has {_listing(names)}")
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print("\n\n".join(map(_text, found)) or no_pool(pid))
    return problems


def _text(diagnosis: dict[str, Any]) -> str:
    lines = map(printable, diagnosis["text"].split("\n"))
    return "\n".join([f"== Process {diagnosis['pid']}", *lines])


def _listing(names: set[str]) -> str:
    shown = ", ".join(map(repr, sorted(names)[:_MOST_NAMES])) or "none"
    return shown if len(names) <= _MOST_NAMES else f"{shown} and {len(names) - _MOST_NAMES} more"
