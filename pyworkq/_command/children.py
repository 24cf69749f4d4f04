"""Passing `pyworkq run` on to the interpreters that multiprocessing starts, and to no others."""

from functools import cache, partial, wraps
from typing import Any

from pyworkq._install import install
from pyworkq._install.imports import when_imported

# This is source text, because `set_executable` can name an interpreter that has no pyworkq.
_IN_CHILD = """
try:
    from pyworkq._command.children import install_with_children
except ImportError as error:
    __import__("logging").getLogger("pyworkq").warning("a child runs without pyworkq: %r", error)
else:
    install_with_children({})
"""


@cache
def install_with_children(processes: bool) -> None:
    install(processes=processes)
    source = _IN_CHILD.format(processes)
    when_imported("multiprocessing.spawn", partial(_add_to_preparation, source))
    when_imported("multiprocessing.util", partial(_add_to_fork_server, source))


class _RunsWhenUnpickled:
    def __init__(self, source: str) -> None:
        self._source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (self._source, {})


def _add_to_preparation(source: str, spawn: Any) -> None:
    """A child unpickles this before it imports the program, and ignores unknown keys."""
    stdlib_data = spawn.get_preparation_data

    @wraps(stdlib_data)
    def get_preparation_data(name: str) -> Any:
        return stdlib_data(name) | {"pyworkq": _RunsWhenUnpickled(source)}

    spawn.get_preparation_data = get_preparation_data


def _add_to_fork_server(source: str, util: Any) -> None:
    """The server imports the program before it forks a child, and is given only a command."""
    stdlib_spawn = util.spawnv_passfds

    @wraps(stdlib_spawn)
    def spawnv_passfds(path: Any, args: list[Any], passfds: Any) -> Any:
        for index, word in enumerate(args):
            if isinstance(word, str) and "from multiprocessing.forkserver import main" in word:
                args = [*args[:index], f"exec({source!r}, {{}}); {word}", *args[index + 1 :]]
        return stdlib_spawn(path, args, passfds)

    util.spawnv_passfds = spawnv_passfds
