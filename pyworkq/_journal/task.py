"""A task as the journal keeps it, and the JSON form of its arguments."""

import json
import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from pyworkq._engine import Future

State = Literal["waiting", "running", "dead"]

# Far below the recursion limit, so that whatever was accepted can be read back.
_DEEPEST = 100
# Below the lowest limit that `sys.set_int_max_str_digits` takes.
_SAFE_BITS = 2000
# JSON reads these two code points back as one.
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class JournalError(RuntimeError):
    """The journal's file cannot be used, or a task was left in it for a later `recover`."""


@dataclass(frozen=True)
class JournalTask:
    """A task in a journal. `attempts` counts its starts, and `error` says how the last ended."""

    id: int
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    attempts: int
    error: str | None


@dataclass(frozen=True)
class JournalStats:
    """The tasks in a journal's file. `oldest_age` is that of the oldest waiting one, or 0.0."""

    waiting: int
    running: int
    dead: int
    oldest_age: float


class JournalFuture(Future[Any]):
    """The future of a journal's task, which is `task_id` in the file."""

    __slots__ = ("task_id",)

    def __init__(self, task_id: int) -> None:
        self.task_id = task_id

    def cancel(self) -> bool:
        """Change nothing: asyncio cancels futures by itself. `Journal.discard` withdraws a task."""
        return False

    def running(self) -> bool:
        """Return whether the task has started and not ended."""
        return self in _started and not self.done()

    def _note_start(self) -> None:
        """It stays pending underneath, so that `discard` can cancel it between attempts."""
        if self not in _started:
            _started.add(self)
            self.add_done_callback(_started.discard)


_started: set[object] = set()


class Row(NamedTuple):
    """A row of the `tasks` table."""

    id: int
    name: str
    arguments: str
    state: State = "waiting"
    attempts: int = 0
    error: str | None = None

    def decode(self) -> JournalTask:
        args, kwargs = decode_arguments(self.arguments)
        return JournalTask(self.id, self.name, tuple(args), kwargs, self.attempts, self.error)


def encode_arguments(args: tuple[object, ...], kwargs: dict[str, object]) -> str:
    """Return `[args, kwargs]` as JSON, or raise if reading it back would change anything."""
    for label, value in (*enumerate(args), *kwargs.items()):
        try:
            _check(label, 0)
            _check(value, 0)
        except (TypeError, ValueError) as error:
            raise type(error)(f"argument {label!r} would not survive JSON: {error}") from None
    return _to_json((args, kwargs))


def decode_arguments(text: str) -> tuple[list[Any], dict[str, Any]]:
    """Undo `encode_arguments`. Raises ValueError for any other text."""
    try:
        decoded = json.loads(text)
    except ValueError:  # the writer's limit on digits may be above ours, and Decimal has none
        decoded = json.loads(text, parse_int=lambda digits: int(Decimal(digits)))
    match decoded:
        case [list() as args, dict() as kwargs]:
            return args, kwargs
    raise ValueError("expected [args, kwargs]")


def _check(value: Any, depth: int) -> None:
    kind = type(value)
    if kind is bool or value is None:
        return
    if kind is int:
        if value.bit_length() > _SAFE_BITS:
            str(value)  # raises if it has more digits than this process may write
    elif kind is str:
        if not value.isascii() and _SURROGATE_PAIR.search(value):
            raise ValueError("it holds a string with a surrogate pair")
    elif kind is float:
        if not math.isfinite(value):
            raise ValueError(f"it holds {value}")
    elif kind is not list and kind is not dict:
        raise TypeError(
            f"it holds a {kind.__qualname__}; use None, bool, int, float, str, list and dict"
        )
    elif depth == _DEEPEST:
        raise ValueError(f"it holds itself, or is nested more than {_DEEPEST} deep")
    elif kind is list:
        for item in value:
            _check(item, depth + 1)
    else:
        for key, item in value.items():
            if type(key) is not str:
                raise TypeError(f"it holds a dict with a key of type {type(key).__qualname__}")
            _check(key, depth + 1)
            _check(item, depth + 1)
