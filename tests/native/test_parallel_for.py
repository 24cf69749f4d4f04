import concurrent.futures
import random
from array import array

import pytest

import pyworkq

from ..support import PATIENCE


def zeros(count, code="i"):
    return array(code, [0]) * count


@pytest.fixture
def mark(kernel):
    return kernel("mark", "void (int64_t, int64_t, int *)")


@pytest.fixture
def all_meet(kernel):
    """Starts a loop that needs `count` workers at once, and returns a check of that."""
    meet = kernel("meet", "void (int64_t, int64_t, int *, int)")

    def start(pool, count):
        counts = zeros(2)
        future = pool.parallel_for(meet, count, counts, count, chunk=1)
        return lambda: future.result() is None and counts[1] == count

    return start


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.parametrize("chunk", [None, 1, 7, 10**30])
def test_each_index_runs_exactly_once(make_pool, mark, workers, chunk):
    pool = make_pool(workers)
    for n in [*range(20), 63, 64, 65, 1000, 20011]:
        marks = zeros(n + 1)
        assert pool.parallel_for(mark, n, marks, chunk=chunk).result() is None
        assert list(marks) == [1] * n + [0]
        marks.append(0)


def test_chunk_fixes_the_ranges(pool, kernel):
    stops = zeros(10, "q")
    note_stop = kernel("note_stop", "void (int64_t, int64_t, int64_t *)")
    pool.parallel_for(note_stop, 10, stops, chunk=4).result()
    assert list(stops) == [4, 0, 0, 0, 8, 0, 0, 0, 10, 0]


@pytest.mark.parametrize("chunk", [None, 2**62 + 1, 2**63 - 2])
def test_the_largest_loop_does_not_overflow(pool, kernel, chunk):
    total = zeros(1, "Q")
    add_length = kernel("add_length", "void (size_t, size_t, uint64_t *)")
    pool.parallel_for(add_length, 2**63 - 1, total, chunk=chunk).result()
    assert total[0] == 2**63 - 1


def test_other_workers_take_over_from_a_slow_chunk(pool, kernel):
    counts = zeros(2)
    hold_first = kernel("hold_first", "void (int64_t, int64_t, int *, int)")
    pool.parallel_for(hold_first, 10000, counts, 10000).result()
    assert counts[1] == 1


def test_it_uses_every_worker_but_counts_as_one_task(make_pool, all_meet):
    pool = make_pool(4, queue_size=0)
    for _ in range(20):
        assert all_meet(pool, 4)()
    stats = pool.stats()
    assert (stats.accepted, stats.completed, stats.cancelled, stats.rejected) == (20, 20, 0, 0)


def test_a_queued_loop_takes_one_place(make_pool, gate, mark):
    pool = make_pool(3, queue_size=2)
    gate.occupy(pool, 3)
    for _ in range(2):
        pool.parallel_for(mark, 100, zeros(100))
    assert pool.stats().queued == 2
    with pytest.raises(pyworkq.RejectedExecutionError):
        pool.parallel_for(mark, 100, zeros(100))


def test_one_free_worker_is_enough(make_pool, gate, mark):
    pool, marks = make_pool(3), zeros(1000)
    gate.occupy(pool, 2)
    pool.parallel_for(mark, 1000, marks).result(PATIENCE)
    assert set(marks) == {1}


def test_workers_join_as_they_come_free_even_after_shutdown(make_pool, gate, all_meet):
    pool = make_pool(3)
    gate.occupy(pool, 3)
    met = all_meet(pool, 3)
    pool.shutdown(wait=False)
    gate.open()
    assert met()


@pytest.mark.parametrize("by_shutdown", [False, True])
def test_a_cancelled_loop_runs_nothing(make_pool, gate, mark, by_shutdown):
    pool, marks = make_pool(3), zeros(1000)
    gate.occupy(pool, 3)
    future = pool.parallel_for(mark, 1000, marks)
    if by_shutdown:
        pool.shutdown(wait=False, cancel_futures=True)
    assert future.cancel()
    marks.append(0)
    gate.open()
    pool.shutdown()
    assert set(marks) == {0}
    assert pool.stats().cancelled == 1


def test_a_started_loop_runs_to_its_end(pool, kernel, native_gate):
    gated = kernel("gated_chunk", "void (int64_t, int64_t, int *)")
    future = pool.parallel_for(gated, 10, native_gate.counts, chunk=1)
    native_gate.await_arrivals(2)
    assert not future.cancel()
    pool.shutdown(wait=False, cancel_futures=True)
    assert not future.done()
    native_gate.open()
    future.result()
    assert native_gate.counts[0] == 10


def test_drain_hands_a_loop_back_whole(make_pool, gate, mark):
    pool, marks = make_pool(2), zeros(100)
    gate.occupy(pool, 2)
    pool.parallel_for(mark, 100, marks)
    (task,) = pool.drain(0).unstarted
    assert task.name == "parallel_for(mark)"
    task.fn(*task.args)
    assert set(marks) == {1}


def test_a_refused_loop_can_run_in_the_caller(make_pool, gate, mark):
    pool, marks = make_pool(2, queue_size=0, policy="caller_runs"), zeros(1000)
    gate.occupy(pool, 2)
    assert pool.parallel_for(mark, 1000, marks).done()
    assert set(marks) == {1}


def test_an_overflowed_loop_is_parallel_in_the_other_pool(make_pool, gate, all_meet):
    pool = make_pool(2, queue_size=0, policy=pyworkq.Overflow(make_pool(2)))
    gate.occupy(pool, 2)
    assert all_meet(pool, 2)()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"queue_size": 1, "policy": "discard_oldest"},
        {"queue_size": 0, "policy": "block"},
        {"queue_timeout": 0.0002},
        {"core_workers": 0, "keep_alive": 0},
    ],
    ids=str,
)
def test_racing_loops_run_wholly_or_not_at_all(make_pool, mark, options):
    pool = make_pool(3, **options)

    def submit_some(seed):
        rng, loops = random.Random(seed), []
        for _ in range(150):
            marks = zeros(rng.randint(1, 2000))
            loops.append((pool.parallel_for(mark, len(marks), marks), marks))
            rng.choice([loops[-1][0].cancel, loops[-1][0].exception, loops[-1][0].done])()
        return loops

    with concurrent.futures.ThreadPoolExecutor(3) as submitters:
        loops = [loop for some in submitters.map(submit_some, range(3)) for loop in some]
    pool.shutdown()
    for future, marks in loops:
        assert set(marks) == {0 if future.cancelled() or future.exception() else 1}
    stats = pool.stats()
    assert stats.accepted == stats.completed + stats.cancelled + stats.dropped


def test_bad_loops_are_refused(pool, kernel, mark):
    marks = zeros(4)
    narrow = kernel("mark", "void (int, int8_t, int *)")
    for error, message, args, chunk in [
        (TypeError, r"from pyworkq.native\(\), not function", (lambda *_: 0, 4), None),
        (TypeError, "two integers", (kernel("mark", "void (int, double)"), 4), None),
        (TypeError, "two integers", (kernel("mark", "void (int)"), 4), None),
        (TypeError, "1 argument after start and stop, not 0", (mark, 4), None),
        (TypeError, "n must be an integer", (mark, 4.0, marks), None),
        (ValueError, "n must not be negative", (mark, -1, marks), None),
        (OverflowError, "n must be from 0 to 127", (narrow, 128, marks), None),
        (ValueError, "chunk must be None or > 0", (mark, 4, marks), 0),
        (ValueError, "chunk must not be negative", (mark, 4, marks), -1),
    ]:
        with pytest.raises(error, match=message):
            pool.parallel_for(*args, chunk=chunk)
    pool.shutdown()
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.parallel_for(mark, 4, marks)
    assert pool.stats().accepted == 0
