"""Reads a signature from C text, such as "double (const double *x, size_t n)"."""

from __future__ import annotations

import platform
import re
import struct
import sys

from pyworkq._native.c_types import (
    CType,
    Kind,
    Signature,
    UnreadableSignature,
    needs_gil,
    opaque,
    pointer_to,
    unsupported,
)

_LONGEST_TEXT = 4096
_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__"}
_INTEGER_WORDS = {"signed", "unsigned", "char", "short", "int", "long"}
_KEYWORDS = _INTEGER_WORDS | {"void", "float", "double", "_Complex", "complex", "__int128"}
_TAGS = {"struct", "union", "enum"}
_CHAR_IS_UNSIGNED = platform.machine() == "aarch64" and sys.platform != "darwin"

# By their words, sorted, less "signed" and "unsigned".
_INTEGER_SIZES = {
    "char": 1,
    **dict.fromkeys(["short", "int short"], 2),
    **dict.fromkeys(["", "int"], 4),
    **dict.fromkeys(["long", "int long"], struct.calcsize("l")),
    **dict.fromkeys(["long long", "int long long"], 8),
}
_NAMED: dict[str, tuple[Kind, int]] = {
    "void": ("v", 0),
    "char": ("u" if _CHAR_IS_UNSIGNED else "i", 1),
    **dict.fromkeys(["bool", "_Bool"], ("b", 1)),
    **dict.fromkeys(["float", "npy_float32"], ("f", 4)),
    **dict.fromkeys(["double", "npy_float64"], ("f", 8)),
    **dict.fromkeys(["size_t", "uintptr_t", "uintmax_t", "npy_uintp"], ("u", 8)),
    **dict.fromkeys(["ssize_t", "intptr_t", "intmax_t", "ptrdiff_t"], ("i", 8)),
    **dict.fromkeys(["Py_ssize_t", "npy_intp", "PY_LONG_LONG"], ("i", 8)),
    **{f"int{8 * size}_t": ("i", size) for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}_t": ("u", size) for size in (1, 2, 4, 8)},
}


def number_named(text: str) -> CType | None:
    """The number type, or void, that `text` names."""
    if text in _NAMED:
        return CType(text, *_NAMED[text])
    words = text.split()
    rest = sorted(word for word in words if word not in ("signed", "unsigned"))
    size = _INTEGER_SIZES.get(" ".join(rest))
    if size is None or not words or len(words) - len(rest) > 1:
        return None
    return CType(text, "u" if "unsigned" in words else "i", size)


def parse_signature(text: str) -> Signature:
    if len(text) > _LONGEST_TEXT:
        raise UnreadableSignature(f"a signature has at most {_LONGEST_TEXT} characters")
    if re.search(r"\bPy\w*Object\b|\b__pyx_obj_|\b__Pyx_memviewslice\b", text):
        raise needs_gil(f"a function of Python objects, {text!r},")
    if "..." in text:
        raise unsupported(f"{text!r} is variadic")
    match = re.fullmatch(r"([^()]+)(?:\(\s*\*\s*\w*\s*\)\s*)?\((.*)\);?", text.strip(), re.DOTALL)
    if match is None:
        raise UnreadableSignature(f"{text!r} is not a signature such as 'double (double, void *)'")
    result, listed = match.groups()
    # A parameter that points to a function is just a pointer.
    listed = re.sub(r"(?:^|(?<=,))[^,()]+\(\s*\*\s*\w*\s*\)\s*\([^()]*\)", "void *", listed)
    if listed.strip() in ("", "void"):
        return Signature(_parse_declaration(result), ())
    parameters = tuple(_parse_declaration(each) for each in listed.split(","))
    if any(each.kind == "v" for each in parameters):
        raise UnreadableSignature(f"{text!r} has a void parameter")
    return Signature(_parse_declaration(result), parameters)


def _parse_declaration(text: str) -> CType:
    """One type, which may be followed by a name."""
    match = re.fullmatch(r"([\w\s]+)(\*[\w\s*]*)?(\[\s*\d*\s*\]\s*)?", text)
    words = [word for word in match[1].split() if word not in _QUALIFIERS] if match else []
    if match is None or not words:
        raise UnreadableSignature(f"cannot read {text.strip()!r} as a C type")
    if not match[2] and len(words) > 1 + (words[0] in _TAGS) and words[-1] not in _KEYWORDS:
        words.pop()
    name = " ".join(words)
    result = number_named(name)
    depth = text.count("*") + bool(match[3])
    if depth == 0:
        if result is not None:
            return result
        if words[0] in ("struct", "union") or "complex" in name or set(words) <= _KEYWORDS:
            raise unsupported(f"{name!r} is passed by value")
        raise UnreadableSignature(
            f"unsupported signature: {name!r} is not a known type; write the type it stands for"
        )
    # Each `const` belongs to what the star after it points to.
    levels = text.split("*")
    result = result or opaque(name)
    for level in levels[:depth]:
        result = pointer_to(result, "const" if "const" in level.split() else "writable")
    return result
