"""The name of the call that a frame is in, on each version's bytecode."""

import contextlib
import os
import sys
import types

import pytest

from pyworkq._observe.bytecode import Call, call_at

from ..support import run_python


class Lock:
    """Records the call that its caller's frame shows, where a real one would block."""

    def __init__(self):
        self.calls = set()

    def acquire(self, *args, **kwargs):
        frame = sys._getframe(1)
        self.calls.add(call_at(frame.f_code, frame.f_lasti))

    __enter__ = acquire

    def __exit__(self, *args):
        pass


CALLS = {
    "with lock: pass": ("__enter__", False),
    "with nothing(), box.lock as held: pass": ("__enter__", False),
    "lock.acquire()": ("acquire", False),
    "box.lock.acquire(True, abs(-1))": ("acquire", True),
    "lock.acquire(timeout=1 if box else 2)": ("acquire", True),
    "lock.acquire(timeout=len(str(box.lock.acquire)))": ("acquire", True),
    "(box\n  .lock\n  .acquire(\n   1))": ("acquire", True),
    "(lock or box).acquire()": ("acquire", False),
    "if not lock.acquire(False): pass": ("acquire", True),
    "acquire()": ("acquire", False),
    "local = acquire\n local(1)": ("local", True),
    "[acquire][0]()": ("", False),
}


@pytest.mark.parametrize(("source", "expected"), CALLS.items(), ids=list(CALLS))
def test_a_call_is_named_before_and_after_it_is_specialized(source, expected):
    lock = Lock()
    names = {"lock": lock, "box": types.SimpleNamespace(lock=lock), "acquire": lock.acquire}
    names["nothing"] = contextlib.nullcontext
    exec(f"def run():\n {source}", names)
    for _ in range(20):
        names["run"]()
    assert lock.calls == {expected}


def test_a_frame_that_has_not_begun_is_in_no_call():
    code = Lock.acquire.__code__
    assert call_at(code, -1) == call_at(code, 0) == Call()


def test_without_columns_a_call_has_no_name():
    source = """
    import sys
    from pyworkq._observe.bytecode import call_at

    def acquire():
        print(repr(call_at(sys._getframe(1).f_code, sys._getframe(1).f_lasti).name))

    acquire()
    """
    environment = os.environ | {"PYTHONNODEBUGRANGES": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    assert run_python(source, env=environment).stdout == "''\n"
