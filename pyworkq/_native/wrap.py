"""C functions as tasks that run without the GIL."""

from __future__ import annotations

import os

from pyworkq._engine import NativeFunction
from pyworkq._native.c_types import VOID, Signature, UnreadableSignature
from pyworkq._native.signature import parse_signature
from pyworkq._native.sources import Source, read_pointer, source_of

__all__ = ["NativeFunction", "get_include", "native"]


def native(obj: object, signature: str | None = None) -> NativeFunction:
    """Wrap a C function, so that a pool's workers run it without the GIL.

    `obj` is a ctypes or cffi function, a numba `cfunc`, a `scipy.LowLevelCallable` or a capsule.
    `signature` is C text such as "double (const double *, size_t)". It is needed where `obj` has
    none, and can add what `obj` cannot say, such as `const`.
    """
    if signature is not None and not isinstance(signature, str):
        raise TypeError(f"signature must be a str or None, not {type(signature).__name__}")
    if isinstance(obj, NativeFunction):
        if signature is not None:
            raise TypeError(f"{obj!r} is wrapped already: give the signature with the C function")
        return obj
    source = source_of(obj)
    described, defaults = _signature_for(source, signature)
    return NativeFunction(source.address, described, defaults, source.name, obj, read_pointer)


def get_include() -> str:
    """Return the folder of `pyworkq.h` and `pyworkq_api.pxd`, for building against the C API."""
    return os.path.join(os.path.dirname(os.path.dirname(__file__)), "include")


def _signature_for(source: Source, text: str | None) -> tuple[Signature, tuple[object, ...]]:
    """The signature, and the defaults of its last parameters."""
    carried = source.signature
    try:
        if carried is None:
            raise UnreadableSignature(f"{source.name} has no argtypes")
        if isinstance(carried, str):
            carried = parse_signature(carried)
    except UnreadableSignature as error:
        if text is None:
            raise ValueError(f"{error}: give native() a signature") from None
        return parse_signature(text), ()
    if text is None:
        return carried, source.defaults
    given = parse_signature(text)
    # The caller may leave out the parameters that have defaults.
    missing = len(carried.parameters) - len(given.parameters)
    if 0 < missing <= len(source.defaults):
        given = given._replace(parameters=given.parameters + carried.parameters[-missing:])
    # `void (void)` is C's pointer to any function.
    if not given.is_passed_like(carried) and carried != Signature(VOID, ()):
        raise ValueError(f"the signature {text!r} contradicts the function's own, '{carried}'")
    return given, source.defaults
