"""A bound costs no memory, and neither does what has left the queue."""

import pytest

from ..support import needs_proc, run_python

pytestmark = [
    needs_proc,
    pytest.mark.measures_memory,
]

PRELUDE = """
import contextlib, logging, mmap, threading, pyworkq
logging.disable()

def memory():
    with open("/proc/self/statm") as statm:
        mapped, resident = (int(pages) * mmap.PAGESIZE for pages in statm.read().split()[:2])
    return mapped, resident
"""


def test_a_huge_queue_size_allocates_nothing_up_front():
    source = """
before, _ = memory()
pools = [pyworkq.ThreadPoolExecutor(1, queue_size=10**power) for power in (9, 18, 30)]
print(memory()[0] - before)
assert [pool.submit(abs, -1).result() for pool in pools] == [1, 1, 1]
"""
    assert int(run_python(PRELUDE + source).stdout) < 4_000_000


@pytest.mark.parametrize(
    ("options", "step"),
    [
        ("", "pool.submit(int).cancel()"),
        ("queue_size=2", "pool.submit(int).cancel()"),
        ("queue_size=2, queue_timeout=1000", "pool.submit(int).cancel()"),
        ("queue_size=2, policy='discard_oldest'", "pool.submit(int)"),
        ("queue_size=1, policy=pyworkq.Block(0)", "with suppress: pool.submit(int)"),
    ],
)
def test_churn_on_a_stalled_pool_takes_constant_memory(options, step):
    # The task that stays at the front keeps anything behind it from being passed over.
    source = f"""
pool, release = pyworkq.ThreadPoolExecutor(1, {options}), threading.Event()
suppress = contextlib.suppress(pyworkq.RejectedExecutionError)
started = threading.Event()
pool.submit(lambda: (started.set(), release.wait()))
started.wait()
pool.submit(int)

def churn(rounds):
    for _ in range(rounds):
        {step}
    return memory()[1]

try:
    before = churn(10_000)
    print(churn(100_000) - before)
finally:
    release.set()
"""
    # One 16-byte slot left behind by each task would be 1,600,000.
    assert int(run_python(PRELUDE + source).stdout) < 600_000
