"""What test_servers.py serves: ASGI and WSGI applications, and gunicorn's hooks.

Events go to standard output, a line each. The environment says where `drain_on_signal` is called.
"""

import asyncio
import contextlib
import os
import socket
import threading
import time

import pyworkq

pool = pyworkq.ThreadPoolExecutor(2)
mail = pyworkq.ThreadPoolExecutor(1)
background = set()


def say(event):
    os.write(1, f"{event}\n".encode())


def hand_over(left):
    for task in left.unstarted + left.running:
        say(f"left {task.fn.__name__}")


def reached(place):
    if place == os.environ["PLACE"]:
        pyworkq.drain_on_signal(float(os.environ["TIMEOUT"]), hand_over)


def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.005)


def send():
    """Ends only once the drain has begun."""
    while mail.stats().state == "running":
        time.sleep(0.005)
    say("sent")


def stuck():
    say("stuck")
    threading.Event().wait()


def order(path):
    """A request that is under way at the signal, and uses both pools after it."""
    if path == "/stuck":
        mail.execute(stuck)
        mail.execute(send)
    say("serving")
    await_file("signalled")
    if path == "/stuck":
        await_file("handed-over")
    else:
        time.sleep(0.15)  # a master takes a moment to pass the signal on
    mail.execute(send)
    return pool.submit(sum, [1, 2]).result()


def green(environ, start_response):
    """For gevent's worker, where a request goes on only while no greenlet blocks the thread."""
    say("serving")
    await_file("signalled")
    time.sleep(0.15)
    start_response("200 OK", [])
    return [b"%d" % pool.submit(sum, [1, 2]).result()]


def receiving(environ, start_response):
    """gunicorn restarts this `recv` after a signal, so no Python handler runs until it returns."""
    mail.execute(stuck)
    mail.execute(send)
    with socket.create_connection(("127.0.0.1", int(environ["PATH_INFO"][1:]))) as upstream:
        say("serving")
        answer = upstream.recv(1)
    start_response("200 OK", [])
    return [answer]


def wsgi(environ, start_response):
    total = order(environ["PATH_INFO"])
    start_response("200 OK", [])
    return [b"%d" % total]


def asgi():
    import fastapi

    @contextlib.asynccontextmanager
    async def lifespan(app):
        reached("lifespan")
        yield
        say(f"lifespan ended with {await pool.run(sum, [1, 2])}")

    app = fastapi.FastAPI(lifespan=lifespan)

    async def send_later():
        await mail.run(send)

    @app.get("/{path}")
    async def get(path: str):
        total = await asyncio.to_thread(order, f"/{path}")
        background.add(asyncio.create_task(send_later()))
        return total

    return app


def post_fork(server, worker):
    reached("post_fork")


def post_worker_init(worker):
    reached("post_worker_init")


def when_ready(server):
    reached("when_ready")


reached("import")
