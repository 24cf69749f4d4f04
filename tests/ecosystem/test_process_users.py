"""Programs that use the stdlib's process pool give the same results under `run --processes`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ..support import PATIENCE, run_python

# Runs a command line as `pyworkq` does, and reports the tasks that our process pools completed.
COUNTING = """
import atexit, sys, pyworkq
from pyworkq._command.main import main

pools, real_init = [], pyworkq.ProcessPoolExecutor.__init__

def init(pool, *args, **kwargs):
    real_init(pool, *args, **kwargs)
    pools.append(pool)

pyworkq.ProcessPoolExecutor.__init__ = init
atexit.register(lambda: print(sum(pool.stats().completed for pool in pools), file=sys.stderr))
sys.exit(main(["run", "--processes", *sys.argv[1:]]))
"""


def outcome(command: list[str], folder: Path, files: dict[str, str]):
    folder.mkdir()
    for name, source in files.items():
        (folder / name).write_text(source)
    process = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"PYTHONHASHSEED": "0", "BLACK_CACHE_DIR": f"{folder}-cache"},
        capture_output=True,
        text=True,
        timeout=PATIENCE * 2,
    )
    written = {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return process, written


@pytest.fixture
def compare(tmp_path):
    """Returns the exit status, output and files that both pools give, and our count of tasks."""

    def run(words: str, files: dict[str, str]):
        theirs, their_files = outcome([sys.executable, *words.split()], tmp_path / "a", files)
        command = [sys.executable, "-c", COUNTING, *words.split()]
        ours, our_files = outcome(command, tmp_path / "b", files)
        *errors, count = ours.stderr.splitlines()
        assert errors == theirs.stderr.replace("/a/", "/b/").splitlines()
        assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)
        assert our_files == their_files
        return ours.returncode, ours.stdout, our_files, int(count)

    return run


MODULES = {f"module{n}.py": f"x  =  {{ 'n':{n} }}\n" for n in range(12)} | {"broken.py": "def ("}


def test_compileall(compare):
    words = "-m compileall -qq -j 2 --invalidation-mode checked-hash ."
    status, _, files, tasks = compare(words, MODULES)
    assert (status, sum(name.endswith(".pyc") for name in files)) == (1, 12)
    assert tasks in (13, 4)  # from 3.13 it sends four files at a time


def test_black(compare):
    status, _, files, tasks = compare("-m black -q --workers 2 .", MODULES)
    assert (status, files["module3.py"], tasks) == (123, b'x = {"n": 3}\n', 13)


TQDM = """
from tqdm.contrib.concurrent import process_map

if __name__ == "__main__":
    print(process_map(pow, range(20), [2] * 20, max_workers=2, disable=True))
    print(process_map(abs, range(-20, 0), max_workers=2, chunksize=5, disable=True))
"""


def test_tqdms_process_map(compare):
    squares, countdown = [n * n for n in range(20)], list(range(20, 0, -1))
    status, output, _, tasks = compare("main.py", {"main.py": TQDM})
    assert (status, output, tasks) == (0, f"{squares}\n{countdown}\n", 24)


DASK = """
import dask

if __name__ == "__main__":
    with dask.config.set(scheduler="processes", num_workers=2):
        print(dask.delayed(sum)([dask.delayed(lambda n: n * n)(n) for n in range(20)]).compute())
        try:
            dask.delayed(divmod)(1, 0).compute()
        except ZeroDivisionError:
            print("raised")
"""


def test_dasks_process_scheduler(compare):
    status, output, _, tasks = compare("main.py", {"main.py": DASK})
    assert (status, output) == (0, "2470\nraised\n")
    assert tasks > 1


UVICORN = """
import asyncio, http.client, os, socket, threading
from concurrent.futures import ProcessPoolExecutor
import uvicorn

def work(path):
    return f"{100 // int(path[1:])} {os.getpid() != int(os.environ['SERVER'])}"

async def app(scope, receive, send):
    try:
        body = await asyncio.get_running_loop().run_in_executor(pool, work, scope["path"])
    except ZeroDivisionError as error:
        body = type(error).__name__
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": body.encode()})

def ask():
    connection = http.client.HTTPConnection(*listener.getsockname())
    try:
        for path in "/4", "/0", "/5":
            connection.request("GET", path)
            print(connection.getresponse().read().decode(), flush=True)
    finally:
        server.should_exit = True

if __name__ == "__main__":
    os.environ["SERVER"] = str(os.getpid())
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning"))
    with ProcessPoolExecutor(2) as pool:
        pool.submit(int).result()  # so that it forks before the client's thread starts
        threading.Thread(target=ask).start()
        server.run([listener])
"""


def test_run_in_executor_under_uvicorn(compare):
    status, output, _, tasks = compare("main.py", {"main.py": UVICORN})
    assert (status, output, tasks) == (0, "25 True\nZeroDivisionError\n20 True\n", 4)


PATCH, INSTALL = "monkey.patch_all()", "pyworkq.install(processes=True)"


@pytest.mark.parametrize("steps", [(PATCH, INSTALL), (INSTALL, PATCH)], ids=["patch", "install"])
def test_under_gevent_a_pool_and_its_subclasses_run_the_stdlibs_code(steps):
    run_python(f"""
        from gevent import monkey
        import concurrent.futures as futures, pyworkq
        {"; ".join(steps)}

        class Mine(futures.ProcessPoolExecutor):
            pass

        for kind in futures.ProcessPoolExecutor, Mine:
            with kind(1) as pool:
                assert list(pool.map(abs, [-1, -2])) == [1, 2]
                assert isinstance(pool, kind) and pool._executor_manager_thread is not None
    """)
