"""The threads that the package starts for itself never keep the interpreter from ending."""

import pytest

from ..support import run_python


@pytest.mark.parametrize(
    "call", ["self.tickets.close()", "self.tickets.open(1)", "self.delayed.submit(int)"]
)
def test_a_finalizer_at_exit_that_needs_a_thread(call):
    source = f"""
        import os, pyworkq

        class Client:
            def __init__(self):
                pool = pyworkq.ThreadPoolExecutor(2)
                self.tickets, self.delayed = pyworkq.Tickets(pool, None), pool.options(delay=1)
                self.tickets.open()[1].add_done_callback(id)

            def __del__(self, write=os.write):
                try:
                    {call}
                except RuntimeError:
                    pass
                write(1, b"finalized")

        client = Client()
    """
    assert run_python(source).stdout == "finalized"


def test_tickets_that_go_on_expiring():
    source = """
        import threading, time, pyworkq
        tickets, expired = pyworkq.Tickets(pyworkq.ThreadPoolExecutor(2), 0.01), threading.Event()

        def send():
            while True:
                tickets.open()[1].exception()
                expired.set()

        threading.Thread(target=send, daemon=True).start()
        print(expired.wait())
    """
    assert run_python(source).stdout == "True\n"
