"""Plant faults in a copy of the core, one at a time, and require that a named check catches each.

Usage: mutants.py [part of a fault's name]...
"""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
CORE = HERE.parents[1] / "csrc"
BUILD = HERE.parents[1] / "build" / "mutants"
COPY = BUILD / "csrc"


class Fault(NamedTuple):
    name: str
    file: str
    old: str
    new: str
    check: str

    def planted(self) -> str:
        """The file's text with the fault in it."""
        text = (CORE / self.file).read_text()
        if (count := text.count(self.old)) != 1:
            sys.exit(f"{self.name}: csrc/{self.file} has {count} matches for {self.old!r}")
        return text.replace(self.old, self.new)


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )


def cmake(*arguments: str | Path) -> None:
    if (result := run("cmake", *arguments)).returncode:
        sys.exit(result.stdout)


def complaint_of(check: str) -> str | None:
    """Build and run a check against the copy. Returns its complaint, if it has one."""
    program, *arguments = check.split()
    cmake("--build", BUILD, "--target", program)
    result = run(BUILD / program, *arguments)
    if result.returncode == 0:
        return None
    if "FAILED: " not in result.stdout:
        sys.exit(f"{check} did not run:\n{result.stdout}")
    return result.stdout.partition("FAILED: ")[2].splitlines()[0]


def main(parts: list[str]) -> int:
    table = tomllib.loads((HERE / "mutants.toml").read_text())
    faults = [
        Fault(name, **fields)
        for name, fields in table.items()
        if not parts or any(part in name for part in parts)
    ]
    if not faults:
        sys.exit(f"no fault's name contains any of {parts}")
    texts = [fault.planted() for fault in faults]

    shutil.copytree(CORE, COPY, copy_function=shutil.copyfile, dirs_exist_ok=True)
    lenient = "-DCMAKE_C_FLAGS=-w"  # a fault may leave a variable unused
    cmake("-S", HERE, "-B", BUILD, "-G", "Ninja", f"-DPWQ_CORE={COPY}", lenient)
    for check in dict.fromkeys(fault.check for fault in faults):
        if complaint := complaint_of(check):
            sys.exit(f"a check fails with no fault planted: {complaint}")

    survivors = 0
    for fault, text in zip(faults, texts, strict=True):
        (COPY / fault.file).write_text(text)
        complaint = complaint_of(fault.check)
        shutil.copyfile(CORE / fault.file, COPY / fault.file)
        survivors += complaint is None
        print(f"{fault.name}\n    {complaint or 'SURVIVED'}", flush=True)
    print(f"{len(faults) - survivors} of {len(faults)} faults caught")
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
