"""Passing `pyworkq run` on to the interpreters that multiprocessing starts, and to no others."""

from functools import wraps
from typing import Any

from pyworkq._install import install
from pyworkq._install.imports import when_imported

# As text, because `set_executable` can name an interpreter that has no pyworkq.
_IN_CHILD = """
try:
    from pyworkq._command.children import install_with_children
except ImportError as error:
    __import__("logging").getLogger("pyworkq").warning("a child runs without pyworkq: %r", error)
else:
    install_with_children()
"""


def install_with_children() -> None:
    install()
    when_imported("multiprocessing.spawn", _add_to_preparation)


class _InstallsWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (_IN_CHILD, {})


def _add_to_preparation(spawn: Any) -> None:
    """A child unpickles this before it imports the program, and ignores unknown keys."""
    stdlib_data = spawn.get_preparation_data

    @wraps(stdlib_data)
    def get_preparation_data(name: str) -> Any:
        return stdlib_data(name) | {"pyworkq": _InstallsWhenUnpickled()}

    spawn.get_preparation_data = get_preparation_data
