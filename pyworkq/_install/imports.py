"""Acting on a module once the program has imported it, without importing it ourselves."""

import sys
import threading
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

Action = Callable[[Any], None]

_actions: dict[str, Action] = {}
_searches: set[tuple[str, int]] = set()


def when_imported(name: str, action: Action) -> None:
    """Call `action(module)` now if the module has been imported, and at each later import of it."""
    _actions[name] = action
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    if sys.modules.get(name) is not None:
        action(sys.modules[name])


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        finders: list[Any] = sys.meta_path
        # Keep ahead of one that would claim the module, as pytest's does for anyio.
        if _Finder in finders and (place := finders.index(_Finder)):
            finders[: place + 1] = _Finder, *finders[:place]
        # Another finder may in turn ask all the others.
        if name not in _actions or (search := (name, threading.get_ident())) in _searches:
            return None
        _searches.add(search)
        try:
            for finder in finders.copy():
                if spec := hasattr(finder, "find_spec") and finder.find_spec(name, path, target):
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec.loader, _actions[name])
                    return spec
        finally:
            _searches.discard(search)
        return None


class _Loader:
    def __init__(self, loader: Any, action: Action) -> None:
        self._loader, self._action = loader, action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action(module)
