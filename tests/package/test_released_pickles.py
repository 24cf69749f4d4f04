"""What version 0.1.0 pickled still loads. The fixture was written by that version."""

import pickle
from pathlib import Path

import pytest

import pyworkq


def test_values_load_whole():
    stored = pickle.loads((Path(__file__).parent / "fixtures/values-0.1.0.pickle").read_bytes())
    assert (stored["error"].reason, stored["error"].stats) == ("full", stored["stats"])
    assert (stored["stats"].name, stored["stats"].rejected) == ("stored", 1)
    assert str(stored["diagnosis"]).startswith("Pool 'stored': blocked")
    assert stored["diagnosis"].workers[0].task == "Event.wait"
    assert stored["block"].timeout == 2
    assert (stored["task"].name, stored["task"].args) == ("divide", (1, 0))
    assert type(stored["journal_error"]) is pyworkq.JournalError
    assert stored["drained"] == pyworkq.Drained([], [])


@pytest.mark.parametrize(
    "path", ["_install.install", "_signals.drain_on_signal", "_native.wrap.native", "_engine.wait"]
)
def test_functions_load(path):
    module, _, name = f"pyworkq.{path}".rpartition(".")
    assert pickle.loads(f"c{module}\n{name}\n.".encode()) is getattr(pyworkq, name)
