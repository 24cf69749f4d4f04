"""`help()` explains every public name, and shows how to call it."""

import inspect
import pydoc

import pytest

import pyworkq


def is_ours(owner):
    return owner.__module__.partition(".")[0] == "pyworkq"


def public_objects(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_objects(value)
        elif callable(value) and is_ours(value):
            yield pytest.param(value, id=name)
            if inspect.isclass(value):
                yield from public_methods(value)


def public_methods(cls):
    defined = {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    for name in sorted(defined):
        if not name.startswith("_") and inspect.isroutine(getattr(cls, name)):
            yield pytest.param(getattr(cls, name), id=f"{cls.__name__}.{name}")


@pytest.mark.parametrize("value", list(public_objects(pyworkq)))
def test_help_shows_a_docstring_and_a_signature(value):
    shown = pydoc.plaintext.document(value)
    assert value.__doc__ and value.__doc__.strip(), "no docstring"
    assert not value.__doc__.startswith(f"{value.__name__}("), "a generated docstring"
    assert value.__doc__.strip().splitlines()[0] in shown
    is_error = inspect.isclass(value) and issubclass(value, BaseException)
    if not is_error and value is not pyworkq.NativeFunction:  # only native() makes one
        inspect.signature(value)  # raises if there is none
        assert f"{value.__name__}(...)" not in shown.splitlines()[0]
