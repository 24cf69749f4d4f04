# cython: language_level=3, freethreading_compatible=True, subinterpreters_compatible=no
# cython: binding=False, embedsignature=True, embedsignature.format=clinic, auto_pickle=False
"""The binding of csrc/: the only code that counts references.

Two rules hold throughout. No user code runs under a native lock or a critical section, and that
includes dropping a reference. Allocating a container may run the collector, and with it any code
and any other thread, so it is never done between reading a state and acting on it.
"""
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject, Py_TYPE
from cpython.ref cimport Py_DECREF, Py_INCREF
from cpython.tuple cimport PyTuple_GET_SIZE, PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from csrc cimport *
from interpreter cimport *

import _thread
import collections
import concurrent.futures._base as stdlib_base
import concurrent.futures.thread as stdlib_thread
import functools
import sys
import threading
import weakref

from pyworkq._errors import RejectedExecutionError
from pyworkq._green_threads import refuse_green_queue
from pyworkq._sizing import stdlib_processor_count

include "blocking.pxi"
include "stdlib_patches.pxi"
include "future.pxi"
include "outcome.pxi"
include "listeners.pxi"
include "condition.pxi"
include "stdlib_waiters.pxi"
include "call.pxi"
include "wait.pxi"
include "process.pxi"
include "pool.pxi"
include "admission.pxi"
include "worker.pxi"
include "growth.pxi"
include "worker_loop.pxi"
include "submit.pxi"
include "map.pxi"
include "awaiting.pxi"
include "mailbox.pxi"
include "queue_waiting.pxi"
include "queue.pxi"
include "queue_steps.pxi"
include "queue_collector.pxi"
include "handoff_queue.pxi"
include "inspection.pxi"
include "native_values.pxi"
include "native_pointers.pxi"
include "native_function.pxi"
include "native_loop.pxi"
include "native_api.pxi"
