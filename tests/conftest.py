import concurrent.futures
import faulthandler
import os

import pytest

import pyworkq
from pyworkq._observe.alerts import wait_for_reports

from .support import Gate

REAL_STDERR = pytest.StashKey[int]()


def pytest_configure(config):
    config.stash[REAL_STDERR] = os.dup(2)  # not captured at this point


def pytest_timeout_set_timer(item, settings):
    """pytest-timeout's own timer needs the GIL, and prints to a stream that xdist discards."""
    stderr = item.config.stash[REAL_STDERR]
    faulthandler.dump_traceback_later(settings.timeout, exit=True, file=stderr)
    return True


def pytest_timeout_cancel_timer():
    faulthandler.cancel_dump_traceback_later()
    return True


@pytest.fixture(params=[pyworkq, concurrent.futures], ids=["pyworkq", "stdlib"])
def futures(request):
    """Each of the two modules in turn, for what must hold of both."""
    return request.param


@pytest.fixture(autouse=True)
def reports_stay_in_their_own_test():
    yield
    wait_for_reports()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()


def pools_for_one_test(module, gate):
    pools = []

    def make(*args, **kwargs):
        pools.append(module.ThreadPoolExecutor(*args, **kwargs))
        return pools[-1]

    yield make
    gate.open()
    for pool in pools:
        pool.shutdown(cancel_futures=True)


@pytest.fixture
def make_pool(gate):
    """Makes pyworkq pools that are shut down after the test, once `gate` has been opened."""
    yield from pools_for_one_test(pyworkq, gate)


@pytest.fixture
def new_pool(futures, gate):
    """As `make_pool`, but of each module's executor in turn."""
    yield from pools_for_one_test(futures, gate)
