import queue
import threading

import pytest


def test_a_busy_pool_reads_like_the_stdlibs(futures, gate):
    with futures.ThreadPoolExecutor(2, "name") as pool:
        gate.occupy(pool, 2)
        pool.submit(int)
        state = (pool._max_workers, len(pool._threads), pool._thread_name_prefix)
        waiting = (pool._work_queue.qsize(), pool._work_queue.empty(), pool._idle_semaphore._value)
        flags = (pool._shutdown, pool._broken)
        gate.open()
    assert (state, waiting, flags) == ((2, 2, "name"), (1, False, 0), (False, False))
    assert pool._shutdown


def test_a_shutdown_written_by_hand_cancels_the_queue(futures, gate):
    with futures.ThreadPoolExecutor(1) as pool:
        gate.occupy(pool)
        queued = [pool.submit(int), pool.submit(int)]
        with pool._shutdown_lock:
            pool._shutdown = True
            pool._work_queue.get_nowait().future.cancel()
            pool._work_queue.get(block=False).future.cancel()
            with pytest.raises(queue.Empty):
                pool._work_queue.get_nowait()
            pool._work_queue.put(None)
        gate.open()
        with pytest.raises(RuntimeError, match="after shutdown"):
            pool.submit(int)
    assert all(future.cancelled() for future in queued)


def test_assigning_max_workers_lets_the_pool_grow(futures, gate):
    with futures.ThreadPoolExecutor(1) as pool:
        pool._max_workers = 3
        gate.occupy(pool, 3)
        gate.open()
    assert len(pool._threads) == 3


def test_the_shutdown_lock_is_one_lock_and_can_be_replaced(make_pool):
    pool = make_pool()
    assert pool._shutdown_lock is pool._shutdown_lock
    pool._shutdown_lock = replacement = threading.RLock()
    assert pool._shutdown_lock is replacement


def test_replacing_the_queue_is_refused_and_names_queue_size(make_pool):
    with pytest.raises(AttributeError, match="queue_size"):
        make_pool()._work_queue = queue.Queue(5)


def test_the_queue_refuses_foreign_items_and_foreign_workers(make_pool):
    with pytest.raises(TypeError, match="only through submit"):
        make_pool()._work_queue.put((1, "priority"))
    with pytest.raises(TypeError, match="get_nowait"):
        make_pool()._work_queue.get()
