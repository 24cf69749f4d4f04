"""Two production incidents, replayed against a threaded TCP service on loopback."""

import contextlib
import gc
import queue
import socket
import socketserver
import threading

import pytest

import pyworkq

from ..diagnosing import once_asleep


class Service(socketserver.TCPServer):
    """Reads a request's name, and runs its handler on the pool of that name."""

    request_queue_size = 512

    def __init__(self, pools, handlers):
        super().__init__(("127.0.0.1", 0), None)
        self.pools, self.handlers = pools, handlers

    def process_request(self, connection, address):
        with connection.makefile() as lines:
            name = lines.readline().strip()
        # The client waits for this line, so requests arrive in a known order.
        try:
            future = self.pools[name].submit(self.handlers[name])
        except pyworkq.RejectedExecutionError as error:
            self.reply(connection, f"429 {error}")
        else:
            connection.sendall(b"accepted\n")
            future.add_done_callback(lambda done: self.reply(connection, done.result()))

    def reply(self, connection, text):
        connection.sendall(f"{text}\n".encode())
        self.shutdown_request(connection)


@contextlib.contextmanager
def serving(pools, handlers):
    """Yield a function that sends a request, and returns the lines of the reply as a file."""
    with Service(pools, handlers) as service, contextlib.ExitStack() as clients:

        def request(name):
            client = clients.enter_context(socket.create_connection(service.server_address, 60))
            client.sendall(f"{name}\n".encode())
            return clients.enter_context(client.makefile())

        acceptor = threading.Thread(target=service.serve_forever, args=(0.01,))
        acceptor.start()
        try:
            yield request
        finally:
            service.shutdown()
            acceptor.join()


@pytest.fixture(autouse=True)
def room_for_both_ends_of_each_connection():
    with contextlib.suppress(ImportError):  # Windows has no such limit.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < 1024:  # macOS starts at 256.
            resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))


@pytest.fixture
def diagnosis_of():
    heard = queue.SimpleQueue()
    pyworkq.add_refusal_listener(heard.put)
    yield lambda name: next(each for each in iter(heard.get, None) if each.stats.name == name)
    pyworkq.remove_refusal_listener(heard.put)


def test_the_log_blames_the_trace_flush_for_an_exhausted_rpc_pool(diagnosis_of, caplog):
    workers = 300
    storage_responds, arrived = threading.Event(), threading.Semaphore(0)
    trace_lock = threading.Lock()

    def write_to_storage():
        storage_responds.wait()

    def flush():
        arrived.release()
        with trace_lock:
            write_to_storage()

    def handle():
        flush()
        return "200"

    pool = pyworkq.pools.fixed(workers, thread_name_prefix="rpc")
    with serving({"call": pool}, {"call": handle}) as request, pool:
        try:
            replies = [request("call") for _ in range(workers)]
            assert {reply.readline() for reply in replies} == {"accepted\n"}
            for _ in replies:
                arrived.acquire()
            once_asleep(pool)
            assert request("call").readline().startswith("429")
            gc.collect()  # The pause that the team first blamed.
            diagnosis = diagnosis_of("rpc")
        finally:
            storage_responds.set()
        assert {reply.readline() for reply in replies} == {"200\n"}

    assert diagnosis.cause == "blocked"
    assert f"{workers - 1} workers in `flush` at test_incidents.py:" in caplog.text
    assert "1 worker in `write_to_storage` at test_incidents.py:" in caplog.text


def test_a_rejected_search_states_the_sizes_and_spares_the_other_pools(diagnosis_of):
    shards_respond, searching = threading.Event(), threading.Semaphore(0)

    def search():
        searching.release()
        shards_respond.wait()
        return "200"

    registry = pyworkq.Registry({"thread_pool.search": {"size": 12, "queue_size": 200}})
    with serving(registry, {"search": search, "get": lambda: "200"}) as request, registry:
        try:
            replies = []
            for _ in range(212):
                replies.append(request("search"))
                assert replies[-1].readline() == "accepted\n"
            for _ in range(12):
                searching.acquire()
            once_asleep(registry["search"])
            refusal = request("search").readline()
            assert request("get").readlines() == ["accepted\n", "200\n"]
            diagnosis = diagnosis_of("search")

            registry.reload({"thread_pool.search": {"size": 12, "queue_size": 201}})
            replies.append(request("search"))
            assert replies[-1].readline() == "accepted\n"
        finally:
            shards_respond.set()
        assert [reply.readline() for reply in replies] == ["200\n"] * 213

    for fact in ("429", "'search'", "max_workers=12", "active=12", "queued=200", "queue_size=200"):
        assert fact in refusal
    assert diagnosis.cause == "blocked"
    assert "12 workers in `search`" in str(diagnosis)
