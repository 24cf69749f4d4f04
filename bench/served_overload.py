"""A FastAPI service whose endpoints sleep. SHED=1 puts it behind `ShedLoad`."""

import asyncio
import json
import os
import time

from fastapi import Depends, FastAPI

from pyworkq.asgi import ShedLoad

SECONDS = 0.1  # that each request keeps a thread
service, answers = FastAPI(), []


def quarter():
    time.sleep(SECONDS / 4)


async def remote_check():
    await asyncio.sleep(SECONDS / 2)


@service.get("/sleep")
def sleep():
    time.sleep(SECONDS)
    return "ok"


@service.get("/dependencies", dependencies=[Depends(quarter, use_cache=False) for _ in range(3)])
def dependencies():
    quarter()
    return "ok"


@service.get("/awaits", dependencies=[Depends(remote_check)])
def awaits():
    return sleep()


@service.get("/empty")
def empty():
    return "ok"


app = ShedLoad(service) if os.environ.get("SHED") else service


async def timed(scope, receive, send):
    """`app`, which notes each answer's status, start and end, and lists them at /answers."""
    began = time.monotonic()

    async def note(message):
        if "status" in message:
            answers.append((message["status"], began, time.monotonic()))
        await send(message)

    if scope["path"] != "/answers":
        return await app(scope, receive, note)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": json.dumps(answers).encode()})
