import textwrap

import pytest

from ..support import run_python

PATCH = "from gevent import monkey; monkey.patch_all()\n"
ORDERS = {
    "patch first": PATCH + "import pyworkq\n",
    "import first": "import pyworkq\n" + PATCH,
    "install first": "import pyworkq; pyworkq.install()\n" + PATCH,
    "patch, then install": PATCH + "import pyworkq; pyworkq.install()\n",
}


@pytest.fixture(params=ORDERS)
def under_gevent(request):
    def run(source):
        process = run_python(ORDERS[request.param] + textwrap.dedent(source))
        assert process.stderr == ""

    return run


def test_pools_and_their_subclasses_cooperate_with_greenlets(under_gevent):
    under_gevent("""
        import concurrent.futures, gevent, gevent.event, gevent.threadpool

        class Doubling(pyworkq.ThreadPoolExecutor):
            def __init__(self, *, size):
                super().__init__(size)

            def submit(self, fn, /, *args):
                return super().submit(lambda: 2 * fn(*args))

        with pyworkq.ThreadPoolExecutor(2) as pool:
            answer = gevent.event.AsyncResult()
            waiting = pool.submit(answer.get)
            gevent.spawn_later(0.001, answer.set, 7)
            assert pyworkq.wait([waiting]).done == {waiting} and waiting.result() == 7
            assert list(pool.map(abs, [-1, -2], buffersize=1)) == [1, 2]
            assert [f.result() for f in pyworkq.as_completed([pool.submit(int)])] == [0]

        with Doubling(size=8) as pool:
            assert isinstance(pool, Doubling)
            clients = [gevent.spawn(lambda n: pool.submit(abs, n).result(), n) for n in range(8)]
            assert [client.get() for client in clients] == list(range(0, 16, 2))

        for module in concurrent.futures, gevent.threadpool:
            with module.ThreadPoolExecutor(1) as pool:
                assert pool.submit(abs, -1).result() == 1

        pyworkq.ThreadPoolExecutor(1).submit(gevent.sleep, 0.001)  # left for the exit to drain
    """)


def test_what_the_stdlibs_pool_lacks_is_refused_with_the_cause(under_gevent):
    under_gevent("""
        for feature, use in {
            "queue_size": lambda: pyworkq.pools.fixed(2),
            "policy": lambda: pyworkq.ThreadPoolExecutor(policy="block"),
            "execute": lambda: pyworkq.ThreadPoolExecutor().execute(int),
            "drain_all": lambda: pyworkq.drain_all(0),
            "stats": lambda: pyworkq.ThreadPoolExecutor().stats(),
        }.items():
            try:
                use()
            except RuntimeError as error:
                assert "gevent" in str(error) and feature in str(error), error
            else:
                raise AssertionError(feature)
    """)


def test_a_pool_from_before_the_patch_refuses_instead_of_freezing():
    process = run_python(
        "import pyworkq; pool = pyworkq.ThreadPoolExecutor()\n" + PATCH + "pool.submit(int)",
        returncode=1,
    )
    assert "RuntimeError: this pool was made before gevent" in process.stderr


def test_with_real_threads_left_in_place_the_pool_is_ours():
    run_python("""
        from gevent import monkey; monkey.patch_all(thread=False)
        import pyworkq
        with pyworkq.ThreadPoolExecutor(1, queue_size=1) as pool:
            assert pool.submit(abs, -1).result() == 1
    """)


def test_a_queue_that_would_stop_every_greenlet_is_refused(under_gevent):
    under_gevent("""
        import pytest

        for kind in pyworkq.Queue, pyworkq.HandoffQueue:
            with pytest.raises(RuntimeError, match="gevent"):
                kind()
    """)
