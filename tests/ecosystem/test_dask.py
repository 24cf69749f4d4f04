import threading

import dask
import pytest
from distributed import Client, LocalCluster

import pyworkq

from ..support import PATIENCE


def local_cluster(**options):
    return LocalCluster(
        n_workers=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        **options,
    )


@pytest.fixture
def thread_name():
    """A task that Dask pickles by value: its workers cannot import this module."""
    return lambda *_: threading.current_thread().name


def test_the_threaded_scheduler_fills_our_pool_and_stays_within_it(make_pool):
    pool, together = make_pool(3, queue_size=0), threading.Barrier(3)
    tasks = [dask.delayed(together.wait, pure=False)(PATIENCE) for _ in range(30)]
    assert dask.delayed(sum)(tasks).compute(scheduler=pool) == 30
    assert (pool.stats().largest, pool.stats().rejected) == (3, 0)


def test_a_distributed_worker_runs_its_tasks_on_our_pool(make_pool, thread_name):
    pool = make_pool(2, "ours")
    with local_cluster(threads_per_worker=2, executor=pool) as cluster, Client(cluster) as client:
        names = client.gather(client.map(thread_name, range(10)))
        with pytest.raises(ZeroDivisionError):
            client.submit(divmod, 1, 0).result()
    assert set(names) <= {"ours_0", "ours_1"}
    assert pool.stats().completed == 11


def test_a_full_pool_spills_to_a_cluster(make_pool, gate, thread_name):
    with local_cluster() as cluster, Client(cluster) as client:
        policy = pyworkq.Overflow(client.get_executor(pure=False))
        pool = make_pool(1, "local", queue_size=0, policy=policy)
        (local,) = gate.occupy(pool)
        spilled = pool.submit(thread_name)
        assert "Dask" in spilled.result(PATIENCE)
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
        gate.open()
        assert not pyworkq.wait([local, spilled], PATIENCE).not_done
        assert pool.submit(thread_name).result() == "local_0"
