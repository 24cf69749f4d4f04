"""Subclasses that start the stdlib's workers themselves. tests/ecosystem has gevent."""

import threading

import pytest

import pyworkq


class CountsStarts(pyworkq.ThreadPoolExecutor):
    def __init__(self, label, **options):
        self.calls = 0
        super().__init__(2, label, **options)

    def _adjust_thread_count(self):
        self.calls += 1
        super()._adjust_thread_count()


def test_an_override_of_adjust_thread_count_is_honoured():
    with CountsStarts("own") as pool:
        assert pool.submit(lambda: threading.current_thread().name).result() == "own_0"
        assert list(pool.map(abs, [-1, -2], buffersize=1)) == [1, 2]
    assert pool.calls == 3
    assert isinstance(pool, CountsStarts) and type(pool).__name__ == "CountsStarts"
    assert pool._shutdown and not any(thread.is_alive() for thread in pool._threads)


def test_such_a_subclass_is_refused_our_options_by_name():
    with pytest.raises(RuntimeError, match=r"CountsStarts builds on .* queue_size"):
        CountsStarts("own", queue_size=3)


@pytest.mark.parametrize("method", ["execute", "stats", "resize", "drain", "prestart"])
def test_such_a_subclass_is_refused_our_methods_by_name(method):
    with pytest.raises(RuntimeError, match=rf"does not support {method}\(\)"):
        getattr(CountsStarts("own"), method)()
