"""Public classes belong to the module `pyworkq`, so tracebacks and pickles name no private one."""

import pickle

import pytest

import pyworkq

CLASSES = {
    name: value
    for name in pyworkq.__all__
    if isinstance(value := getattr(pyworkq, name), type) and value.__module__.startswith("pyworkq")
}


@pytest.mark.parametrize("name", CLASSES)
def test_a_public_class_has_the_public_module(name):
    assert (CLASSES[name].__module__, CLASSES[name].__qualname__) == ("pyworkq", name)


@pytest.mark.parametrize("name", CLASSES)
def test_a_public_class_pickles_by_reference(name):
    assert pickle.loads(pickle.dumps(CLASSES[name])) is CLASSES[name]


def copy_of(value):
    return pickle.loads(pickle.dumps(value))


def test_the_values_that_a_pool_gives_out_pickle(make_pool, gate):
    pool = make_pool(1, "pickled", queue_size=0)
    gate.occupy(pool)
    with pytest.raises(pyworkq.RejectedExecutionError) as refusal:
        pool.submit(int)
    error, diagnosis = refusal.value, pool.diagnose(0)

    assert (copy_of(error).reason, copy_of(error).stats) == ("full", error.stats)
    assert copy_of(diagnosis).workers == diagnosis.workers
    assert str(copy_of(diagnosis)) == str(diagnosis)


def test_plain_values_pickle():
    assert copy_of(pyworkq.Block(2)).timeout == 2
    assert copy_of(pyworkq.Drained([], [])) == pyworkq.Drained([], [])
    task = pyworkq.JournalTask(1, "divide", (1, 0), {}, 2, "ZeroDivisionError")
    assert copy_of(task) == task
    died = copy_of(pyworkq.WorkerDied(12, -9))
    assert (type(died), died.pid, died.exitcode) == (pyworkq.WorkerDied, 12, -9)
    assert type(copy_of(pyworkq.JournalError("damaged"))) is pyworkq.JournalError
