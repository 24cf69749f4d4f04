"""A real Ctrl-C, in a process that is in a group."""

import subprocess
import sys

import pytest

from ..support import CTRL_C, OWN_CONSOLE, PATIENCE

PROGRAM = """
import asyncio, os, signal, sys, threading, time, pyworkq
signal.signal(signal.SIGINT, signal.default_int_handler)
form, obeys = sys.argv[1], sys.argv[2] == "True"
pool = pyworkq.ThreadPoolExecutor(1, queue_size=4, policy="block")
submitted = pyworkq.Future()

def press_for_each_line():
    for _ in sys.stdin:
        press_ctrl_c()

threading.Thread(target=press_for_each_line, daemon=True).start()

def task():
    submitted.result()
    print("started", flush=True)
    while not pyworkq.stop_requested():
        time.sleep(0.001)
    print("asked to stop", flush=True)
    while not obeys:
        time.sleep(1)

def fill(group):
    first.append(group.submit(task))
    group.submit(print, "a queued task ran")
    submitted.set_result(None)

async def main():
    async with pool.group() as group:
        fill(group)

first = []
try:
    if form == "async":
        asyncio.run(main())
    with pool.group() as group:
        fill(group)
        while form == "producing":
            group.submit(print, "a queued task ran")
except KeyboardInterrupt:
    print("ended" if first[0].done() else "abandoned", flush=True)
    os._exit(0)
"""


@pytest.mark.parametrize("form", ["waiting", "producing", "async"])
@pytest.mark.parametrize("obeys", [True, False])
def test_one_ctrl_c_stops_the_group_and_a_second_stops_the_waiting(form, obeys):
    command = [sys.executable, "-P", "-c", CTRL_C + PROGRAM, form, str(obeys)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **OWN_CONSOLE) as process:
        try:
            assert process.stdout.readline() == "started\n"
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "asked to stop\n"
            if not obeys:
                print(file=process.stdin, flush=True)
            assert process.wait(PATIENCE) == 0
            assert process.stdout.read() == ("ended\n" if obeys else "abandoned\n")
        finally:
            process.kill()
