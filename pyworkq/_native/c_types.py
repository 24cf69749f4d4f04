"""The C types that a native function may take and return."""

from __future__ import annotations

from typing import Literal, NamedTuple

# The engine knows these letters, the first letter of each access, and the order of the fields.
Kind = Literal["v", "b", "i", "u", "f", "p"]  # void, bool, signed, unsigned, real, pointer
Access = Literal["const", "writable", "undeclared"]


class CType(NamedTuple):
    text: str
    kind: Kind
    size: int
    item: CType | None = None  # what a pointer points to: void unless it is a number
    access: Access = "writable"

    @property
    def passing(self) -> tuple[str, int]:
        """What two types must share to be passed in the same way."""
        return "i" if self.kind in "bup" else self.kind, self.size


class Signature(NamedTuple):
    result: CType
    parameters: tuple[CType, ...]

    def __str__(self) -> str:
        return f"{self.result.text} ({', '.join(each.text for each in self.parameters) or 'void'})"

    def is_passed_like(self, other: Signature) -> bool:
        return [each.passing for each in (self.result, *self.parameters)] == [
            each.passing for each in (other.result, *other.parameters)
        ]


class UnreadableSignature(ValueError):
    """Text that is no signature, or has a name that only the user can explain."""


VOID = CType("void", "v", 0)


def pointer_to(item: CType, access: Access) -> CType:
    """`char *` is C's pointer to any memory, so like `void *` it takes any items."""
    text = f"{'const ' * (access == 'const')}{item.text}{' ' * (item.text[-1] != '*')}*"
    return CType(text, "p", 8, VOID if item.kind == "p" or item.text == "char" else item, access)


def opaque(text: str) -> CType:
    """Something that can only be pointed to, such as a struct."""
    return CType(text, "v", 0)


def needs_gil(what: str) -> TypeError:
    return TypeError(f"{what} needs the GIL, so it cannot be a native task; submit it unwrapped")


def unsupported(what: str) -> ValueError:
    return ValueError(
        f"unsupported signature: {what}; a native function takes and returns only integers, "
        "float, double and pointers"
    )
