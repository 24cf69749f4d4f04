import grpc
import pytest

from ..support import PATIENCE, wait_until


@pytest.fixture
def serve(make_pool):
    """Start a server on loopback whose one method is `handler`. Returns its pool and a stub."""
    endings = []

    def serve(handler, workers, **options):
        pool = make_pool(workers)
        methods = {"Call": grpc.unary_unary_rpc_method_handler(lambda body, _: handler(body))}
        server = grpc.server(pool, [grpc.method_handlers_generic_handler("T", methods)], **options)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
        endings.extend([channel.close, lambda: server.stop(None).wait()])
        return pool, channel.unary_unary("/T/Call")

    yield serve
    for end in endings:
        end()


def test_a_server_answers_concurrent_calls(serve):
    pool, call = serve(bytes.upper, 4)
    replies = [call.future(b"n%d" % n, timeout=PATIENCE) for n in range(100)]
    assert [reply.result() for reply in replies] == [b"N%d" % n for n in range(100)]
    assert pool.stats().accepted == 100


def test_a_server_bounded_by_grpc_sheds_load_and_lives(serve, gate):
    pool, call = serve(gate, 2, maximum_concurrent_rpcs=3)
    held = [call.future(b"held", timeout=PATIENCE) for _ in range(2)]
    gate.await_arrivals(2)
    held.append(call.future(b"held", timeout=PATIENCE))
    wait_until(lambda: pool.stats().queued == 1)
    assert call.future(b"", timeout=PATIENCE).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    gate.open()
    assert [reply.result() for reply in held] == [b"held"] * 3
    assert pool.stats().accepted == 3
