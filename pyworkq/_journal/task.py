"""A task as the journal keeps it, and the JSON form of its arguments."""

import json
import math
import re
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any, Literal, NamedTuple
from weakref import WeakMethod

from pyworkq._engine import Future

State = Literal["waiting", "running", "dead"]

# Far below the recursion limit, so that whatever was accepted can be read back.
_DEEPEST = 100
# The limit on the JSON of one task's arguments.
_LARGEST_MIB = 16
# Below the lowest limit that `sys.set_int_max_str_digits` takes.
_SAFE_BITS = 2000
# JSON reads these two code points back as one.
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class JournalError(RuntimeError):
    """The journal's file cannot be used, or a task was left in it for a later `recover`."""

    __module__ = "pyworkq"


@dataclass(frozen=True)
class JournalTask:
    """A task in a journal. `attempts` counts its starts, and `error` says how the last ended."""

    __module__ = "pyworkq"

    id: int
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    attempts: int
    error: str | None


@dataclass(frozen=True)
class JournalStats:
    """The tasks in a journal's file. `oldest_age` is that of the oldest waiting one, or 0.0."""

    __module__ = "pyworkq"

    waiting: int
    running: int
    dead: int
    oldest_age: float


class JournalFuture(Future[Any]):
    """The future of a journal's task, which is `task_id` in the file."""

    __slots__ = ("_find_task", "_has_started", "_is_awaited", "task_id")

    # `Runner.new_future` sets these. From 3.14, a method that did would enlarge every instance.
    task_id: int
    _find_task: "WeakMethod[Any]"
    _has_started: bool  # It stays pending underneath, so `discard` can cancel it between attempts.
    _is_awaited: bool  # by a worker of the journal's pool

    def _task_in(self, pool: object) -> Any:
        """For the engine, so that a worker that waits for this future can be given a spare."""
        find_task = self._find_task()
        return find_task and find_task(self, pool)

    def cancel(self) -> bool:
        """Change nothing: asyncio cancels futures by itself. `Journal.discard` withdraws a task."""
        return False

    def running(self) -> bool:
        """Return whether the task has started and not ended."""
        return self._has_started and not self.done()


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
    room = limit = _LARGEST_MIB << 20
    sizes: dict[tuple[int, int], int] = {}
    for label, value in (*enumerate(args), *kwargs.items()):
        try:
            _check(label, 0, room, sizes)
            room -= _check(value, 0, room, sizes)
        except (TypeError, ValueError) as error:
            raise type(error)(f"argument {label!r} would not survive JSON: {error}") from None
    if room < 0 or len(text := _to_json((args, kwargs))) > limit:
        raise ValueError(f"a task's arguments may take at most {_LARGEST_MIB} MiB as JSON")
    return text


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


def _check(value: Any, depth: int, room: int, sizes: dict[tuple[int, int], int]) -> int:
    """Return a lower bound on the length of the JSON of `value`. Stop once that exceeds `room`.

    `sizes` remembers large containers by identity and depth, so a shared one is walked only once.
    """
    kind = type(value)
    if kind is bool or value is None:
        return 4
    if kind is int:
        if (bits := value.bit_length()) > _SAFE_BITS:
            str(value)  # raises if it has more digits than this process may write
        return int(bits // 4 or 1)
    if kind is str:
        if not value.isascii() and _SURROGATE_PAIR.search(value, 0, room):
            raise ValueError("it holds a string with a surrogate pair")
        return len(value) + 2
    if kind is float:
        if not math.isfinite(value):
            raise ValueError(f"it holds {value}")
        return 3
    if kind is not list and kind is not dict:
        raise TypeError(
            f"it holds a {kind.__qualname__}; use None, bool, int, float, str, list and dict"
        )
    if depth == _DEEPEST:
        raise ValueError(f"it holds itself, or is nested more than {_DEEPEST} deep")
    if (id(value), depth) in sizes:
        return sizes[id(value), depth]
    for key in value if kind is dict else ():
        if type(key) is not str:
            raise TypeError(f"it holds a dict with a key of type {type(key).__qualname__}")
    size = 1 + len(value)  # the brackets and commas
    for item in chain(value, value.values()) if kind is dict else value:
        if size > room:
            break
        size += _check(item, depth + 1, room - size, sizes)
    if size > 100:  # remembering a smaller one costs more than walking it again
        sizes[id(value), depth] = size
    return size
