"""CPython's own FIFO queue tests, from the interpreter's `test` package, against our Queue."""

import queue
import types
import unittest

import pytest

import pyworkq

pytestmark = pytest.mark.slow

cpython = pytest.importorskip("test.test_queue")

# The suite reaches everything through `self.queue`.
OURS = types.SimpleNamespace(
    Queue=pyworkq.Queue, Empty=queue.Empty, Full=queue.Full, ShutDown=pyworkq.ShutDown
)


class TestAsQueue(cpython.QueueTest, unittest.TestCase):
    queue = OURS


class TestAsSimpleQueue(cpython.BaseSimpleQueueTest, unittest.TestCase):
    queue = OURS
    type2test = pyworkq.Queue
    test_reentrancy = cpython.CSimpleQueueTest.test_reentrancy
