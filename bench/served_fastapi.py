"""A FastAPI service that knows nothing of pyworkq. Its folder holds `rows.db`."""

import asyncio
import sqlite3
import threading
import time
from typing import Annotated

from fastapi import Depends, FastAPI
from heavy import pure_python

app, local = FastAPI(), threading.local()


def five_rows():
    if not hasattr(local, "db"):
        local.db = sqlite3.connect("rows.db")
    return local.db.execute("SELECT * FROM rows WHERE id >= 7 LIMIT 5").fetchall()


def session():
    yield "open"


@app.get("/empty")
def empty():
    return "ok"


@app.get("/query")
def query():
    return "ok" if len(five_rows()) == 5 else 1 / 0


@app.get("/dependency")
def dependency(state: Annotated[str, Depends(session)]):
    return "ok" if state == "open" else 1 / 0


@app.get("/sleep")
def sleep():
    time.sleep(0.01)
    return "ok"


@app.get("/heavy")
def heavy():
    pure_python()
    return "ok"


@app.get("/no-thread")
async def no_thread():
    """The most that any pool could gain: a call through anyio also gives the loop two turns."""
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    return "ok"
