"""The C ring alone.

The peers are Debian's libboost-dev, libtbb-dev and libconcurrentqueue-dev.
"""

import subprocess
from functools import partial
from pathlib import Path

from ..sides import row

ITEMS = 640_000


def output_of(*command):
    return subprocess.run(
        [str(part) for part in command], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def built_program():
    build = Path("ring").absolute()
    if not build.exists():
        source = Path(__file__).parents[1] / "ring"
        output_of("cmake", "-S", source, "-B", build, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release")
        output_of("cmake", "--build", build)
    return build / "ring_bench"


@row(1, 8, 64)
def time_ring(compare, pairs):
    program = built_program()

    def measure(name):
        return float(output_of(program, name, pairs, ITEMS))

    built_in = output_of(program).split()
    targets = {
        "mutex": 3,
        "Boost.Lockfree": 3,
        "oneTBB": 3,
        "moodycamel": 2 if pairs >= 8 else 0.95,
    }
    compare(
        f"Capacity 1,024, {pairs} to {pairs} threads",
        {
            name: partial(measure, name) if name in built_in else None
            for name in ["pyworkq", *targets]
        },
        targets=targets,
        unit="ns an item",
        rounds=3,
        cold=True,
    )
