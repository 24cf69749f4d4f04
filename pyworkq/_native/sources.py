"""Finds the address and the signature of a C function in another library's object.

No library is imported: if one of its objects exists, it has been imported already.
"""

from __future__ import annotations

import gc
import sys
from typing import Any, NamedTuple

from pyworkq._engine import open_capsule
from pyworkq._native.c_types import (
    VOID,
    CType,
    Signature,
    needs_gil,
    opaque,
    pointer_to,
    unsupported,
)
from pyworkq._native.signature import number_named


class Source(NamedTuple):
    address: int
    name: str
    signature: Signature | str | None  # a capsule's name is text, which may be no signature
    defaults: tuple[object, ...] = ()  # of the last parameters


def source_of(obj: Any) -> Source:
    if capsule := open_capsule(obj):
        return _from_text(*capsule)
    if _is_instance(obj, "ctypes", "_CFuncPtr"):
        return _from_ctypes(obj)
    if _is_instance(obj, "numba.core.ccallback", "CFunc"):
        return _from_ctypes(obj.ctypes)._replace(name=obj.__name__)
    if _is_instance(obj, "scipy._lib._ccallback", "LowLevelCallable"):
        return _from_scipy(obj)
    if _is_instance(getattr(obj, "__self__", None), "_cffi_backend", "Lib"):  # a compiled module
        return _from_cffi(_ffi().addressof(obj.__self__, obj.__name__))._replace(name=obj.__name__)
    if _is_instance(obj, "_cffi_backend", "_CDataBase"):
        return _from_cffi(obj)
    raise TypeError(
        "native() takes a ctypes or cffi function, a numba cfunc, a scipy.LowLevelCallable or a "
        f"capsule, not {type(obj).__name__}"
    )


def read_pointer(value: Any) -> tuple[int, CType, list[object]]:
    """Return a ctypes or cffi pointer's address, its item type, and what keeps its target alive."""
    if _is_instance(value, "_cffi_backend", "_CDataBase"):
        described = _ffi().typeof(value)
        if described.kind in ("pointer", "array", "function"):
            # The collector knows the only way to what `from_buffer` was given.
            return _cffi_address(value), _cffi_type(described).item or VOID, gc.get_referents(value)
    elif ctypes := sys.modules.get("ctypes"):
        pointers = ctypes._Pointer, ctypes._CFuncPtr, ctypes.c_void_p, ctypes.c_char_p
        if isinstance(value, (*pointers, ctypes.c_wchar_p)):
            return _ctypes_address(value), _ctypes_type(type(value)).item or VOID, [value]
        if isinstance(value, type(ctypes.byref(ctypes.c_int()))):
            address = ctypes.cast(value, ctypes.c_void_p).value or 0
            return address, _ctypes_item(type(value._obj)), [value._obj]
    raise TypeError(
        f"must be a buffer, an address, a pointer, a capsule or None, not {type(value).__name__}"
    )


def _is_instance(obj: object, module: str, name: str) -> bool:
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def _from_text(address: int, text: str) -> Source:
    # Cython gives each cpdef function this last parameter, which only methods read.
    defaults = (0,) if text.endswith("int __pyx_skip_dispatch)") else ()
    return Source(address, "capsule", text, defaults)


def _from_scipy(callback: Any) -> Source:
    source = source_of(callback.function)
    if open_capsule(callback.function):
        source = _from_text(source.address, callback.signature)
    if callback.user_data is not None and callback.signature.endswith("void *)"):
        return source._replace(defaults=(callback.user_data,))
    return source


# ctypes

# By the letter in a simple type's `_type_`.
_CTYPES_NUMBERS = {
    "?": "bool",
    "c": "char",
    "b": "signed char",
    "B": "unsigned char",
    "h": "short",
    "H": "unsigned short",
    "i": "int",
    "I": "unsigned int",
    "l": "long",
    "L": "unsigned long",
    "q": "long long",
    "Q": "unsigned long long",
    "f": "float",
    "d": "double",
}


def _from_ctypes(function: Any) -> Source:
    name = getattr(function, "__name__", "ctypes_function")
    if function._flags_ & sys.modules["ctypes"]._FUNCFLAG_PYTHONAPI:
        raise needs_gil(f"{name}, from PyDLL or PYFUNCTYPE,")
    if function.errcheck is not None:
        raise needs_gil(f"the errcheck of {name}")
    result = VOID if function.restype is None else _ctypes_type(function.restype)
    signature = None
    if function.argtypes is not None:
        signature = Signature(result, tuple(map(_ctypes_type, function.argtypes)))
    return Source(_ctypes_address(function), name, signature)


def _ctypes_address(pointer: Any) -> int:
    # Not cast(), which would tie the object into a reference cycle.
    return int.from_bytes(bytes(pointer), sys.byteorder)


def _ctypes_type(declared: Any) -> CType:
    ctypes = sys.modules["ctypes"]
    if not isinstance(declared, type):
        raise needs_gil(f"converting with {declared!r}")
    if issubclass(declared, (ctypes._Pointer, ctypes.Array)):
        return pointer_to(_ctypes_item(declared._type_), "undeclared")  # type: ignore[attr-defined]
    if issubclass(declared, ctypes.c_char_p):
        return pointer_to(opaque("char"), "const")
    if issubclass(declared, (ctypes.c_void_p, ctypes.c_wchar_p, ctypes._CFuncPtr)):
        dtype = getattr(declared, "_dtype_", None)  # from numpy.ctypeslib.ndpointer
        item = None if dtype is None else _number_coded(dtype.char)
        return pointer_to(item or VOID, "undeclared")
    number = _ctypes_item(declared)
    if number.kind == "v":
        raise unsupported(f"{declared.__name__} is passed by value")
    return number


def _ctypes_item(declared: Any) -> CType:
    ctypes = sys.modules["ctypes"]
    while issubclass(declared, ctypes.Array):
        declared = declared._type_
    if issubclass(declared, ctypes.py_object):
        raise needs_gil("a function of py_object")
    return _number_coded(getattr(declared, "_type_", "")) or opaque(declared.__name__)


def _number_coded(code: str) -> CType | None:
    return number_named(_CTYPES_NUMBERS.get(code, ""))


# cffi


def _ffi() -> Any:
    return sys.modules["_cffi_backend"].FFI()


def _from_cffi(function: Any) -> Source:
    described = _ffi().typeof(function)
    if described.kind != "function":
        raise TypeError(f"native() takes a function, not cffi's {described.cname!r}")
    if described.ellipsis:
        raise unsupported(f"{described.cname!r} is variadic")
    signature = Signature(_cffi_type(described.result), tuple(map(_cffi_type, described.args)))
    return Source(_cffi_address(function), "cffi_function", signature)


def _cffi_address(pointer: Any) -> int:
    return int(_ffi().cast("uintptr_t", pointer))


def _cffi_type(declared: Any) -> CType:
    if declared.kind == "function":
        return pointer_to(VOID, "undeclared")
    if declared.kind in ("pointer", "array"):  # cffi forgets `const`
        item = declared.item
        return pointer_to(_cffi_number(item) or opaque(item.cname), "undeclared")
    number = _cffi_number(declared)
    if number is None:
        raise unsupported(f"{declared.cname!r} is passed by value")
    return number


def _cffi_number(declared: Any) -> CType | None:
    if declared.kind == "enum":
        signed = int(_ffi().cast(declared, -1)) < 0
        return CType(declared.cname, "i" if signed else "u", _ffi().sizeof(declared))
    return number_named(declared.cname)
