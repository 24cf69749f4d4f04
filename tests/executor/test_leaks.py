"""Memory and reference counts stay flat on every path. Each test is a program of its own."""

import pytest

import pyworkq

from ..support import run_with

PRELUDE = """
    import concurrent.futures, logging
    logging.disable()
    token = object()

    def echo(*args, **kwargs):
        return token

    def fail(*args):
        raise ValueError(token)

    def swallow(call, *args):
        try:
            call(*args)
        except Exception:
            pass

    def with_busy_worker(pool, action):
        finish = threading.Lock()
        with finish:
            blocker = pool.submit(finish.acquire)
            action(pool.submit(echo, token))
        blocker.result()

    def measure(rounds):
        with futures.ThreadPoolExecutor(1) as pool:
            for _ in range(rounds):
                step(pool)
        del pool
        gc.collect()
        gc.collect()  # free-threaded: merges the counts of the types of what the first freed
        watched = token, echo, fail, futures.Future, futures.ThreadPoolExecutor, None, True, False
        return sys.getallocatedblocks(), *map(sys.getrefcount, watched)
"""

ROUNDS = 1000

PATHS = {
    "result": """
        pool.submit(echo, token).result()
        pool.submit(echo, token, token, token, token, name=token).exception()
        pool.submit(echo, name=token)
    """,
    "exception": """
        swallow(pool.submit(fail, token).result)
        pool.submit(token)
    """,
    "execute": """
        pool.execute(echo, token)
        pool.execute(fail, token)
    """,
    "callbacks": """
        with_busy_worker(pool, lambda task: [task.add_done_callback(f) for f in (echo, fail)])
    """,
    "cancel": """
        with_busy_worker(pool, lambda task: (task.add_done_callback(echo), task.cancel()))
        with_busy_worker(pool, lambda task: task.set_result(token))
    """,
    "timeout": """
        with_busy_worker(pool, lambda task: swallow(task.result, 0))
        with_busy_worker(pool, lambda task: swallow(list, futures.as_completed([task], 0)))
    """,
    "map": """
        list(pool.map(echo, [token] * 3))
        next(pool.map(echo, [token] * 3, [token] * 3, buffersize=2))
        swallow(list, pool.map(fail, [token] * 3))
    """,
    "wait": """
        for module in futures, concurrent.futures:
            list(module.as_completed([pool.submit(echo), pool.submit(fail)]))
            module.wait([pool.submit(echo), pool.submit(fail)], return_when="FIRST_EXCEPTION")
    """,
    "refusal": """
        pool.shutdown()
        swallow(pool.submit, echo, token)
        swallow(pool.execute, echo, token)
    """,
    "pools": """
        with futures.ThreadPoolExecutor(1, "", echo, (token,), copy_context=True) as other:
            other.submit(echo, token)
        futures.ThreadPoolExecutor()
        swallow(futures.ThreadPoolExecutor, 0)
    """,
}


@pytest.mark.parametrize("path", PATHS)
def test_nothing_accumulates(path):
    rounds = ROUNDS // 4 if path == "pools" else ROUNDS  # a busy machine starts threads slowly
    step = f"def step(pool):{PATHS[path]}\n"
    report = f"""
        before, after = measure({rounds // 5}), measure({rounds})
        print(*(late - early for early, late in zip(before, after)))
    """
    growth = list(map(int, run_with(pyworkq, PRELUDE, step, report).stdout.split()))
    # A leak, or a reference dropped twice, would show once in each round.
    assert max(map(abs, growth)) < rounds / 2, growth


def test_a_future_that_is_waited_for_again_and_again_gathers_nothing(futures):
    program = """
        never = futures.Future()

        def step(pool):
            futures.wait([never, pool.submit(echo)], return_when="FIRST_COMPLETED")
            next(futures.as_completed([never, pool.submit(echo)]))

        print(-measure(100)[0] + measure(1000)[0], len(never._waiters))
    """
    growth, waiters = map(int, run_with(futures, PRELUDE, program).stdout.split())
    assert growth < 500 and waiters == 0
