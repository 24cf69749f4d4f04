"""Work that computes in Python, and a way to keep a pool busy with it."""

import difflib
import json
import threading
import time
from contextlib import contextmanager
from functools import cache, partial

STEPS_IN_A_MILLISECOND = 40_000  # about; every side takes the same number


def pure_python(milliseconds=20):
    steps, total = int(milliseconds * STEPS_IN_A_MILLISECOND), 0
    for number in range(steps):
        total += number & 1
    assert total == steps // 2


@cache
def records():
    return [{"id": n, "name": f"name {n}", "tags": ["a", "b"], "price": n / 7} for n in range(9000)]


def compare_texts():
    first = [f"line {n % 97} of the text" for n in range(900)]
    assert 0 < difflib.SequenceMatcher(None, first, first[::-1], autojunk=False).ratio() < 1


def dump_json():
    """One call into C, which never gives the GIL up."""
    assert json.dumps(records()).endswith("}]")


@cache
def template():
    import jinja2

    return jinja2.Template("{% for r in rows %}<td>{{ r.name|upper }} {{ r.price }}{% endfor %}")


def render():
    assert template().render(rows=records()).count("<td>") == len(records())


@cache
def model():
    import pydantic

    return pydantic.create_model("Row", id=int, name=str, tags=list[str], price=float)


def validate():
    assert sum(model()(**each).id for each in records()) > 0


KINDS = {
    "pure Python": pure_python,
    "difflib": compare_texts,
    "Jinja": render,
    "pydantic": validate,
    "json.dumps": dump_json,
}


@contextmanager
def always_waiting(pool, count, work):
    """Keep `count` heavy tasks in the pool. Yields a list that gets the time at which each ends."""
    ends, stop, stopped = [], threading.Event(), threading.Semaphore(0)

    def follow(_):
        if stop.is_set():
            stopped.release()
        else:
            pool.submit(task)

    def task():
        try:
            work()
            ends.append(time.perf_counter())
        finally:
            follow(None)

    work()  # warms its caches
    for _ in range(count):
        pool.submit(task)
    try:
        yield ends
    finally:
        stop.set()
        for _ in range(count):
            stopped.acquire()


def lasting(milliseconds):
    return partial(pure_python, milliseconds)
