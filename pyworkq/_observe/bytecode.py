"""Reads, from a frame's bytecode, the name of the C function that it is calling."""

import dis
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_CALLS = {"PRECALL", "CALL", "CALL_KW", "CALL_FUNCTION_EX"}  # 3.11 can call from PRECALL.
# These instructions may have the callee's source position, although they follow the callee.
_PREPARATIONS = {"PUSH_NULL", "KW_NAMES", "LOAD_CONST", "EXTENDED_ARG"}
_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST")


class Call(NamedTuple):
    name: str = ""  # As the source spells it: `acquire` for `self.lock.acquire()`.
    has_arguments: bool = False


@lru_cache  # Most workers are in the same few calls.
def call_at(code: CodeType, offset: int) -> Call:
    """Return the call at an offset. Its name is empty if it is no call, or cannot be read."""
    instructions = [each for each in dis.get_instructions(code) if each.offset <= offset]
    if not instructions:
        return Call()
    call = instructions.pop()
    if call.opname == "BEFORE_WITH":
        return Call("__enter__")
    if call.opname not in _CALLS:
        return Call()
    if instructions[-1].opname == "LOAD_SPECIAL":  # `with`, from 3.14.
        return Call(instructions[-1].argrepr)
    return Call(_callee(call, instructions), call.arg != 0)


def _callee(call: dis.Instruction, earlier: list[dis.Instruction]) -> str:
    """In the source, the callee starts where the call does, and each argument starts later."""
    whole = call.positions
    if whole is None or whole.col_offset is None:  # Under -X no_debug_ranges.
        return ""
    for instruction in reversed(earlier):
        part = instruction.positions
        if not part or part == whole or instruction.opname in _PREPARATIONS:
            continue
        if (part.lineno, part.col_offset) == (whole.lineno, whole.col_offset):
            return str(instruction.argval) if instruction.opname.startswith(_LOADS) else ""
    return ""
