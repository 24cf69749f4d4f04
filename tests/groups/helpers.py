"""What the tests of groups share."""

import contextlib

import pytest

from pyworkq import stop_requested

from ..support import wait_until


def until_stopped(started=None):
    if started is not None:
        started.set()
    wait_until(stop_requested)
    return "stopped"


@contextlib.contextmanager
def failures(*kinds):
    """Expect an ExceptionGroup of exactly these types, in any order."""
    with pytest.raises(ExceptionGroup) as caught:
        yield caught
    found = [type(each) for each in caught.value.exceptions]
    assert sorted(found, key=repr) == sorted(kinds, key=repr)
