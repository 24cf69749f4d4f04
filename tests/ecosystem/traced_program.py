"""Serves several users on one worker under a real tracer. Usage: TRACER STEP...

The steps, "patch", "import" and "install", are taken in the order given.
"""

import asyncio
import concurrent.futures
import contextlib
import importlib
import queue
import sys
import threading


def opentelemetry():
    from opentelemetry import baggage, context
    from opentelemetry.instrumentation.threading import ThreadingInstrumentor

    ThreadingInstrumentor().instrument()

    @contextlib.contextmanager
    def acting_for(user):
        token = context.attach(baggage.set_baggage("user", user))
        yield
        context.detach(token)

    return acting_for, lambda *_: baggage.get_baggage("user")


def sentry():
    import sentry_sdk
    from sentry_sdk.integrations.threading import ThreadingIntegration

    sentry_sdk.init(dsn="", default_integrations=False, integrations=[ThreadingIntegration()])

    @contextlib.contextmanager
    def acting_for(user):
        with sentry_sdk.isolation_scope() as scope:
            scope.set_tag("user", user)
            yield

    return acting_for, lambda *_: sentry_sdk.get_isolation_scope()._tags.get("user")


def ddtrace():
    from ddtrace import patch
    from ddtrace.trace import Context, tracer

    patch(futures=True)
    importlib.import_module("concurrent.futures.thread")  # the patch waits for this import

    @contextlib.contextmanager
    def acting_for(user):
        tracer.context_provider.activate(Context(trace_id=user, span_id=user))
        yield
        tracer.context_provider.activate(None)

    return acting_for, lambda *_: getattr(tracer.current_trace_context(), "trace_id", None)


for step in sys.argv[2:]:
    if step == "patch":
        acting_for, current_user = globals()[sys.argv[1]]()
    else:
        import pyworkq

        if step == "install":
            pyworkq.install()


def by_execute(pool):
    answers = queue.SimpleQueue()
    pool.execute(lambda: answers.put(current_user()))
    return answers.get()


async def by_run(pool):
    return await pool.run(current_user)


async def by_run_in_executor(pool):
    return await asyncio.get_running_loop().run_in_executor(pool, current_user)


WAYS_IN = {
    "submit": lambda pool: pool.submit(current_user).result(),
    "map": lambda pool: next(pool.map(current_user, [0])),
    "execute": by_execute,
    "run": lambda pool: asyncio.run(by_run(pool)),
    "run_in_executor": lambda pool: asyncio.run(by_run_in_executor(pool)),
}

with pyworkq.ThreadPoolExecutor(1) as pool:
    for name, way_in in WAYS_IN.items():
        for user in 1, 2:
            with acting_for(user):
                assert way_in(pool) == user, name

with concurrent.futures.ThreadPoolExecutor(1) as pool:
    assert isinstance(pool, pyworkq.ThreadPoolExecutor) == ("install" in sys.argv)
    for user in 1, 2:
        with acting_for(user):
            assert pool.submit(current_user).result() == user

release = threading.Event()
with pyworkq.ThreadPoolExecutor(1, queue_size=1) as pool:
    pool.submit(release.wait)
    with acting_for(3):
        queued = pool.submit(current_user)
    with contextlib.suppress(pyworkq.RejectedExecutionError):
        pool.submit(current_user)
    release.set()
assert type(queued) is pyworkq.Future and queued.result() == 3
assert (pool.stats().accepted, pool.stats().rejected) == (2, 1)


async def wait_for_room(pool, release):
    async def serve(user):
        with acting_for(user):
            return await pool.run(current_user)

    pool.submit(release.wait)
    served = asyncio.gather(serve(4), serve(5))
    await asyncio.sleep(0)  # both are now waiting, and the loop must still be turning
    release.set()
    return await served


with pyworkq.ThreadPoolExecutor(1, queue_size=0, policy="block") as pool:
    assert asyncio.run(wait_for_room(pool, threading.Event())) == [4, 5]
