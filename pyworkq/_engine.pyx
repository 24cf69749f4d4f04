# cython: language_level=3, freethreading_compatible=True, subinterpreters_compatible=no
# cython: binding=False, embedsignature=True, embedsignature.format=clinic, auto_pickle=False
"""The binding of csrc/: the only code that counts references.

Two rules hold throughout. No user code runs under a native lock or a critical section, and that
includes dropping a reference. Allocating a container may run the collector, and with it any code
and any other thread, so it is never done between reading a state and acting on it.
"""
from cpython.exc cimport PyErr_CheckSignals, PyErr_GivenExceptionMatches
from cpython.object cimport Py_TYPE
from cpython.ref cimport Py_DECREF, Py_INCREF
from cpython.set cimport PySet_Discard
from cpython.tuple cimport PyTuple_GET_SIZE, PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memset

cimport cython
from interpreter cimport *

import _thread
import atexit
import collections
import concurrent.futures._base as stdlib_base
import concurrent.futures.thread as stdlib_thread
import functools
import logging
import os
import sys
import threading
import types
import weakref

cdef object CancelledError = stdlib_base.CancelledError
cdef object InvalidStateError = stdlib_base.InvalidStateError
cdef object stdlib_logger = stdlib_base.LOGGER

# A file uses only those above it, and of a lower part only what that part's .pxd declares.
include "_engine/base/process.pxi"
include "_engine/base/waiting.pxi"
include "_engine/base/timer.pxi"
include "_engine/base/helper.pxi"
include "_engine/base/hooks.pxi"

include "_engine/future/types.pxi"
include "_engine/future/stdlib/patches.pxi"
include "_engine/future/call.pxi"
include "_engine/future/outcome.pxi"
include "_engine/future/phase.pxi"
include "_engine/future/yielding.pxi"
include "_engine/future/waits.pxi"
include "_engine/future/reading.pxi"
include "_engine/future/listeners.pxi"
include "_engine/future/waiter.pxi"
include "_engine/future/stdlib/waiters.pxi"
include "_engine/future/stdlib/event.pxi"
include "_engine/future/stdlib/condition.pxi"
include "_engine/future/ending.pxi"
include "_engine/future/future.pxi"
include "_engine/future/creation.pxi"
include "_engine/future/wait.pxi"

include "_engine/group/stopping.pxi"
include "_engine/group/state.pxi"

include "_engine/pool/registry.pxi"
include "_engine/pool/deferred/chains.pxi"
include "_engine/pool/deferred/keys.pxi"
include "_engine/pool/deferred/queues.pxi"
include "_engine/pool/eviction.pxi"
include "_engine/pool/finish.pxi"
include "_engine/pool/runner.pxi"
include "_engine/pool/blocked.pxi"
include "_engine/pool/deferred/verdict.pxi"
include "_engine/pool/deferred/completion.pxi"
include "_engine/pool/deferred/checks.pxi"
include "_engine/pool/deferred/idle_workers.pxi"
include "_engine/pool/growth.pxi"
include "_engine/pool/wait_graph.pxi"
include "_engine/pool/deadlock.pxi"
include "_engine/pool/deferred/attempts.pxi"
include "_engine/pool/deferred/options.pxi"
include "_engine/pool/worker_loop.pxi"
include "_engine/pool/spares.pxi"
include "_engine/pool/lending.pxi"
include "_engine/pool/admission.pxi"
include "_engine/pool/caller_runs.pxi"
include "_engine/pool/worker.pxi"
include "_engine/pool/pool.pxi"

include "_engine/api/executor.pxi"
include "_engine/api/submission.pxi"
include "_engine/api/submit.pxi"
include "_engine/api/group.pxi"
include "_engine/api/map.pxi"
include "_engine/api/inbox.pxi"
include "_engine/api/mailbox.pxi"
include "_engine/api/inspection.pxi"
include "_engine/api/signal_arrival.pxi"
include "_engine/api/queues/waiters.pxi"
include "_engine/api/queues/steps.pxi"
include "_engine/api/queues/queue.pxi"
include "_engine/api/queues/traversal.pxi"
include "_engine/api/queues/handoff_queue.pxi"
include "_engine/api/native/values.pxi"
include "_engine/api/native/errors.pxi"
include "_engine/api/native/pins.pxi"
include "_engine/api/native/pointers.pxi"
include "_engine/api/native/function.pxi"
include "_engine/api/native/totals.pxi"
include "_engine/api/native/participants.pxi"
include "_engine/api/native/loop.pxi"
include "_engine/api/native/c_api.pxi"
