"""Whole programs, with only the import changed."""

import asyncio
import hashlib
import json
import random
from pathlib import Path

from ..sides import LEVEL, WORKERS, row, with_each_module

FILES = 5_000
CLIENTS = 50


def digest_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@row()
def time_hashing_a_tree(compare):
    tree, generator = Path("tree"), random.Random(1)
    for number in range(0 if tree.exists() else FILES):
        folder = tree / str(number % 50)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.bin").write_bytes(generator.randbytes(generator.randrange(100, 8_000)))
    expected = {path: digest_of(path) for path in tree.rglob("*.bin")}

    def program(module, count):
        with module.ThreadPoolExecutor(WORKERS) as pool:
            paths = list(tree.rglob("*.bin"))
            assert dict(zip(paths, pool.map(digest_of, paths), strict=True)) == expected

    sides = with_each_module(program, FILES)
    compare("hashing a tree of 5,000 small files", sides, targets=LEVEL, unit="ns a file")


def answer(request):
    return json.dumps(sum(json.loads(request))).encode() + b"\n"


async def serve_and_call(pool, requests):
    async def serve(reader, writer):
        while request := await reader.readline():
            writer.write(await asyncio.get_running_loop().run_in_executor(pool, answer, request))
        writer.close()

    async def call(port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for i in range(requests // CLIENTS):
            writer.write(b"[%d, 1]\n" % i)
            assert int(await reader.readline()) == i + 1
        writer.close()
        await writer.wait_closed()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        await asyncio.gather(*(call(port) for _ in range(CLIENTS)))


@row()
def time_asyncio_service(compare):
    def program(module, count):
        with module.ThreadPoolExecutor(WORKERS) as pool:
            asyncio.run(serve_and_call(pool, count))

    title = "an asyncio service and its 50 clients, offloading each request"
    compare(title, with_each_module(program, 5_000), targets=LEVEL, unit="ns a request")
