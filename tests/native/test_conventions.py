"""csrc/native/function.c against the compiler's own calls, for seeded random signatures."""

import platform
import random
import shutil
import struct
import subprocess

import pytest

from .building import HERE

CSRC = HERE.parents[1] / "csrc"
REALS = {"float": "f", "double": "d"}
TYPES = {f"{u}int{8 * size}_t": size for u in ("", "u") for size in (1, 2, 4, 8)}
TYPES |= {"float": 4, "double": 8}


def signatures():
    rng = random.Random(4)
    yield from ([name] * 16 for name in ("int64_t", "double", "int8_t", "float"))
    yield from ([("int32_t", "float")[mask >> i & 1] for i in range(4)] for mask in range(16))
    for _ in range(120):
        names = [*TYPES, *list(REALS) * rng.choice([0, 3, 12])]
        yield rng.choices(names, k=rng.randint(1, 16))


def value_and_word(name, rng):
    if name in REALS:
        value = rng.randint(-9999, 9999) / 4
        return value, int.from_bytes(struct.pack("<" + REALS[name], value), "little")
    word = int.from_bytes(rng.randbytes(TYPES[name]), "little", signed=name[0] != "u") % 2**64
    return f"({name}){word}u", word


def program():
    """Each function returns its last argument if all are right. Exits with the first bad case."""
    rng = random.Random(5)
    functions, cases = [], []
    for number, names in enumerate(signatures(), 1):
        values, words = zip(*(value_and_word(name, rng) for name in names), strict=True)
        last, size = len(names) - 1, TYPES[names[-1]]
        parameters = ", ".join(f"{name} a{i}" for i, name in enumerate(names))
        right = " && ".join(f"a{i} == {value}" for i, value in enumerate(values))
        functions.append(
            f"ABI {names[-1]} f{number}({parameters}) {{ arrived = {right}; return a{last}; }}"
        )
        scalars = ", ".join(f"{{{int(name in REALS)}, {TYPES[name]}}}" for name in names)
        cases.append(f"""
            if (!pwq_function_init(&f, (uintptr_t)f{number}, {int(names[-1] in REALS)},
                                   (pwq_scalar[]){{{scalars}}}, {len(names)})) {{
                uint64_t words[] = {{{"u, ".join(map(str, words))}u}};
                arrived = 0;
                uint64_t result = pwq_function_call(&f, words);
                if (!arrived || (result ^ words[{last}]) << {64 - 8 * size}) return {number};
            }} else if ({len(names)} <= 8) return {number};""")
    head = [
        '#include "native/function.h"',
        "int arrived;",
        *functions,
        "int main(void) { pwq_function f;",
    ]
    return "\n".join([*head, *cases, "}"])


WIN64 = "__attribute__((ms_abi))"
QEMU = shutil.which("qemu-aarch64-static") or "qemu-aarch64"


@pytest.mark.parametrize(
    ("compiler", "flags", "runner"),
    [
        pytest.param("cc", ["-DABI="], [], id="this platform"),
        pytest.param(
            "cc",
            [f"-DABI={WIN64}", f"-DPWQ_WIN64_ABI={WIN64}"],
            [],
            id="Win64",
            marks=pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64"),
        ),
        pytest.param("aarch64-linux-gnu-gcc", ["-DABI=", "-static"], [QEMU], id="arm64"),
    ],
)
def test_every_argument_and_result_arrives(tmp_path, compiler, flags, runner):
    for tool in (compiler, *runner):
        if shutil.which(tool) is None:
            pytest.skip(f"needs {tool}")
    source, binary = tmp_path / "calls.c", tmp_path / "calls"
    source.write_text(program())
    subprocess.run(
        [compiler, "-O1", *flags, f"-I{CSRC}", source, CSRC / "native/function.c", "-o", binary],
        check=True,
    )
    assert subprocess.run([*runner, binary]).returncode == 0
