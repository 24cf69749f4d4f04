"""An unchanged FastAPI service under `pyworkq run -m uvicorn`, on loopback."""

import asyncio
import json
import socket
import subprocess
import sys
import urllib.request
from contextlib import ExitStack

import pytest
from fastapi import BackgroundTasks

from ..examples import recipe
from ..support import PATIENCE, run_python
from .test_recipes import Service, answer_to, running

APP = """
import threading, aiofiles, fastapi

app = fastapi.FastAPI()

def session():
    yield threading.current_thread().name

@app.get("/sync")
def in_thread(opened_on=fastapi.Depends(session)):
    return [opened_on, threading.current_thread().name]

@app.get("/file")
async def from_file():
    async with aiofiles.open(__file__) as file:
        await file.read()
    import pyworkq
    return [row.split()[0] for row in pyworkq.report().splitlines()[1:]]
"""


@pytest.mark.parametrize("options", ["--loop=asyncio", "--loop=uvloop", "--workers=2", "--reload"])
def test_its_threads_are_ours(tmp_path, options):
    (tmp_path / "app.py").write_text(APP)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        uvicorn = ["-m", "uvicorn", "app:app", f"--fd={listener.fileno()}", options]
        command = [sys.executable, "-m", "pyworkq", "run", *uvicorn]

        def get(path):
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/{path}"
            return json.load(urllib.request.urlopen(url, timeout=PATIENCE))

        with subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()]) as server:
            try:
                assert [name.split("_")[0] for name in get("sync")] == ["anyio", "anyio"]
                assert set(get("file")) - {"anyio"}  # the loop's default executor
            finally:
                server.terminate()


def test_run_serves_as_a_background_task(make_pool):
    pool, sent, tasks = make_pool(1), [], BackgroundTasks()

    async def main():
        async with pool.group() as group:
            for number, owner in enumerate([pool, pool.options(key=1), group]):
                tasks.add_task(owner.run, sent.append, number)
            await tasks()

    asyncio.run(main())
    assert sent == [0, 1, 2]


def test_the_storefront_refuses_what_cannot_start_and_still_answers_its_metrics(tmp_path):
    (tmp_path / "storefront.py").write_text(recipe("storefront.py"))
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        command = f"uvicorn storefront:app --fd {listener.fileno()}"
        process = stack.enter_context(running(command, tmp_path, PATIENCE, listener.fileno()))
        service = Service(process, listener.getsockname()[1], stack)
        accepted = [service.send("GET", "/prices/tea") for _ in range(16)]
        service.await_metrics(
            'pyworkq_active_tasks{pool="anyio"} 16.0', 'pyworkq_max_workers{pool="anyio"} 16.0'
        )
        assert service.ask("GET", "/prices/tea") == (503, "Service Unavailable")
        service.await_metrics('pyworkq_tasks_rejected_total{pool="anyio"} 1.0')
        process.terminate()
        (tmp_path / "prices").touch()
        assert list(map(answer_to, accepted)) == [(200, "3")] * 16
        service.await_end()


def test_shed_load_serves_starlette_on_one_loop_after_another_without_install():
    run_python(f"""
        import sys, pyworkq.asgi
        assert not {{"anyio", "fastapi", "starlette"}} & {{*sys.modules}}
        import anyio, asyncio, threading
        from starlette.applications import Starlette
        from starlette.responses import Response
        from starlette.routing import Route

        def page(request):
            return Response(status_code=200 if refused.wait({PATIENCE}) else 500)

        async def send(message):
            if "status" in message:
                statuses.append(message["status"])
                refused.set()

        async def main():
            anyio.to_thread.current_default_thread_limiter().total_tokens = 1
            scope = dict(type="http", method="GET", path="/", headers=[])
            await asyncio.gather(app(dict(scope), None, send), app(dict(scope), None, send))

        app = pyworkq.asgi.ShedLoad(Starlette(routes=[Route("/", page)]), max_wait=0.05)
        for _ in range(2):
            refused, statuses = threading.Event(), []
            asyncio.run(main())
            assert statuses == [503, 200]
    """)
