# Noticing that a test has patched a method of the stdlib's Future, which ours would hide.

cdef object stdlib_future = stdlib_base.Future
cdef tuple PATCHABLE = (
    "add_done_callback", "cancel", "cancelled", "done", "exception", "result", "running",
    "set_exception", "set_result", "set_running_or_notify_cancel",
)
cdef object NOT_GIVEN = object()

# The versions of that class at which it was last found untouched, and patched.
cdef pwq_atomic_u64 untouched_version, patched_version
pwq_store_u64(&untouched_version, <uint64_t>-1)
pwq_store_u64(&patched_version, <uint64_t>-1)


def is_stdlibs_own(method):
    """Whether a class attribute is a function of `concurrent.futures`, and not a patch."""
    return PyFunction_Check(method) and (
        method.__globals__ is vars(stdlib_base) or method.__globals__ is vars(stdlib_thread)
    )


cdef inline bint stdlib_future_is_patched() except -1:
    return version_of(stdlib_future) != pwq_load_u64(&untouched_version) and look_for_patches()


cdef bint look_for_patches() except -1:
    getattr(stdlib_future, "done", None)  # a lookup gives a changed class its next version
    cdef uint64_t version = version_of(stdlib_future)
    if version == pwq_load_u64(&patched_version):
        return True
    cdef bint patched = False
    for name in PATCHABLE:
        patched |= not is_stdlibs_own(vars(stdlib_future).get(name))
    if version != 0:
        pwq_store_u64(&patched_version if patched else &untouched_version, version)
    return patched


cdef bint is_among_patches(str name) except -1:
    return not is_stdlibs_own(vars(stdlib_future).get(name))


cdef inline bint is_patched(str name) except -1:
    return stdlib_future_is_patched() and is_among_patches(name)


cdef patch_of(future, str name):
    """The patch, bound as it would be to one of the stdlib's futures."""
    return getattr(super(FutureBase, future), name)


cdef call_patch_with_timeout(future, str name, positional, keyword):
    """A mock tells the two spellings apart."""
    args = () if positional is NOT_GIVEN else (positional,)
    return patch_of(future, name)(*args, **({} if keyword is NOT_GIVEN else {"timeout": keyword}))


cdef inline timeout_given(positional, keyword):
    if positional is not NOT_GIVEN and keyword is not NOT_GIVEN:
        raise TypeError("got multiple values for argument 'timeout'")
    timeout = keyword if positional is NOT_GIVEN else positional
    return None if timeout is NOT_GIVEN else timeout
