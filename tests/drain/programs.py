"""Running small programs that are told to stop."""

from textwrap import dedent

from ..durable_support import expect, finish, program, run_program

PRELUDE = """
import functools, os, signal, sys, threading, time
import pyworkq

def stuck(started):
    started.set()
    threading.Event().wait()

def send_mail(to):
    print("sent", to)

def stuck_pool(name):
    pool, started = pyworkq.ThreadPoolExecutor(1, name), threading.Event()
    pool.submit(stuck, started)
    started.wait()
    return pool

def await_stop(pool):
    while pool.stats().state == "running":
        time.sleep(0.001)

def terminate():
    os.kill(os.getpid(), signal.SIGTERM)

def print_left(left):
    print("unstarted", *sorted(arg for task in left.unstarted for arg in task.args))
    print("running", *sorted(task.name for task in left.running))

def serve():
    print("ready")
    while True:
        time.sleep(0.05)
"""


def terminated(source):
    with program(PRELUDE + dedent(source)) as process:
        expect(process, "ready")
        process.terminate()
        return finish(process)


def run(source):
    return run_program(PRELUDE + dedent(source))
