import pytest

from .support import clear_board, forked_pool, open_gate


@pytest.fixture
def process_pool():
    """Makes forked pools that are shut down after the test, once the gate has been opened."""
    pools = []

    def make(*args, **kwargs):
        pools.append(forked_pool(*args, **kwargs))
        return pools[-1]

    clear_board()
    yield make
    open_gate()
    for pool in pools:
        pool.shutdown(cancel_futures=True)
