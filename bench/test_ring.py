"""The C ring alone.

The peers are Debian's libboost-dev, libtbb-dev and libconcurrentqueue-dev.
"""

import subprocess
from functools import partial
from pathlib import Path

import pytest

ITEMS = 640_000


def output_of(*command):
    return subprocess.run(
        [str(part) for part in command], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    build = tmp_path_factory.mktemp("ring")
    source = Path(__file__).with_name("ring")
    output_of("cmake", "-S", source, "-B", build, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release")
    output_of("cmake", "--build", build)
    return build / "ring_bench"


@pytest.mark.parametrize("pairs", [1, 2, 8, 64])
def test_ring(compare, program, pairs):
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
        rounds=5,
    )
