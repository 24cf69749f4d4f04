# The surface of each part of the engine, lowest first.
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from csrc cimport *
from interpreter cimport fair_worker

include "_engine/base/base.pxd"
include "_engine/future/future.pxd"
include "_engine/group/group.pxd"
include "_engine/pool/pool.pxd"
include "_engine/api/api.pxd"
