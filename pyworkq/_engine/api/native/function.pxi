# A C function that has been wrapped, and one call of it.

from cpython.mem cimport PyMem_Malloc

cdef enum:
    INLINE_WORDS = 4


cdef struct NativeCallState:
    pwq_native native  # first, so that a native task is its NativeCallState
    const pwq_function *function  # borrowed: the future keeps the function until it has run
    uint64_t *words  # the arguments, and afterwards the result
    uint64_t inline_words[INLINE_WORDS]


cdef void run_call(pwq_native *native) noexcept nogil:
    cdef NativeCallState *call = <NativeCallState *>native
    cdef pwq_error_slot raised = begin_watch(native)
    call.words[0] = pwq_function_call(call.function, call.words)
    end_watch(native, raised)


@cython.internal
cdef class PinningCall(NativeCall):
    """A call whose arguments stay pinned until it is released."""

    cdef Pin *pins
    cdef char result_kind
    cdef uint8_t result_size

    cdef void release(self) noexcept:
        release_pins(&self.pins)

    def __dealloc__(self):
        release_pins(&self.pins)


@cython.final
cdef class FunctionCall(PinningCall):
    cdef NativeCallState call

    cdef result(self):
        return value_of_word(self.result_kind, self.result_size, self.call.words[0])

    def __dealloc__(self):
        if self.call.words != &self.call.inline_words[0]:
            PyMem_Free(self.call.words)


@cython.internal
cdef class NamedCallable(NativeCallable):
    """What a native function and a loop share, so that each can pass for a Python function."""

    cdef readonly str __name__

    def __getattr__(self, name):
        # A class cannot have a descriptor of this name. Logs and reports name a task by it.
        if name == "__qualname__":
            return self.__name__
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __call__(self, *args, **kwargs):
        call = self.prepare(items_of(args), len(args), tuple(kwargs) if kwargs else None)
        call.call_now()
        if pwq_native_failed(call.native):
            raise take_error(call.native)
        return call.result()


@cython.final
cdef class NativeFunction(NamedCallable):
    """A C function that a pool's workers run without the GIL. `pyworkq.native` makes one.

    Calling it directly runs it on the calling thread, also without the GIL.
    """

    cdef pwq_function function
    cdef ValueType result_type
    cdef ValueType parameter_types[PWQ_MAX_ARGUMENTS]
    cdef tuple defaults  # of the last parameters
    cdef object described  # a pyworkq._native.c_types.Signature
    cdef object owner  # whatever keeps the code alive
    cdef object read_pointer  # gives a ctypes or cffi pointer's address, item type and targets
    cdef void *library  # keeps the library loaded, which a cffi function does not do
    cdef bint is_python  # a ctypes or cffi callback, as far as can be told
    cdef str loop_name  # made once, so that each loop need not format it
    cdef object __weakref__

    def __cinit__(self, uintptr_t address, described, tuple defaults not None, str name, owner,
                  read_pointer):
        cdef pwq_scalar scalars[PWQ_MAX_ARGUMENTS]
        cdef ValueType *each
        result, parameters = described
        cdef int i, count = <int>len(parameters)
        if address == 0:
            raise ValueError("the function pointer is null")
        if count > PWQ_MAX_ARGUMENTS:
            raise ValueError(
                f"a native function takes at most {PWQ_MAX_ARGUMENTS} arguments, not {count}"
            )
        self.result_type = value_type_of(result)
        for i in range(count):
            each = &self.parameter_types[i]
            each[0] = value_type_of(parameters[i])
            scalars[i] = pwq_scalar(each.kind == KIND_REAL, each.size)
            self.takes_pointers |= each.kind == KIND_POINTER
        cdef const char *refusal = pwq_function_init(
            &self.function, address, self.result_type.kind == KIND_REAL, scalars, count
        )
        if refusal != NULL:
            raise NotImplementedError(refusal.decode("ascii"))
        self.described, self.defaults, self.__name__, self.owner = described, defaults, name, owner
        self.read_pointer, self.loop_name = read_pointer, f"parallel_for({name})"
        with nogil:
            self.library = pin_library(address)
        self.is_python = self.library == NULL and not type(owner).__module__.startswith("numba")

    def __dealloc__(self):
        if self.library != NULL:
            release_library(self.library)

    @property
    def signature(self):
        """The function's type, as C text."""
        return str(self.described)

    def __repr__(self):
        return f"<native function {self.__name__}: {self.described}>"

    cdef NativeCall prepare(self, PyObject **arguments, Py_ssize_t positional, keywords):
        ensure_unraisable_hook()
        cdef FunctionCall call = FunctionCall.__new__(FunctionCall)
        call.call.words = &call.call.inline_words[0]
        if self.function.count > INLINE_WORDS:
            call.call.words = <uint64_t *>PyMem_Malloc(self.function.count * sizeof(uint64_t))
            if call.call.words == NULL:
                raise MemoryError()
        self.convert(0, arguments, positional, keywords, call.call.words, call)
        call.call.function = &self.function
        call.call.native.run = run_call
        call.native = &call.call.native
        return call

    cdef int convert(
        self, int first, PyObject **arguments, Py_ssize_t given, keywords, uint64_t *words,
        PinningCall call,
    ) except -1:
        """Fill `words` for the parameters from `first` on, and tell `call` the result's type."""
        cdef int i = first, count = self.function.count
        cdef const ValueType *wanted
        call.result_kind, call.result_size = self.result_type.kind, self.result_type.size
        if keywords is not None and len(keywords):
            raise TypeError(f"{self.__name__}() takes no keyword arguments")
        if first + given != count and not count - len(self.defaults) <= first + given < count:
            after = " after start and stop" if first else ""
            raise TypeError(
                f"{self.__name__}() takes {count - first} argument{'s' * (count - first != 1)}"
                f"{after}, not {given}: it is {self.described}"
            )
        try:
            for i in range(first, count):
                wanted = &self.parameter_types[i]
                if i - first < given:
                    value = <object>arguments[i - first]
                else:
                    value = self.defaults[i - count]
                if wanted.kind == KIND_REAL:
                    words[i] = real_word(wanted, value)
                elif wanted.kind == KIND_POINTER:
                    words[i] = pointer_word(wanted, value, &call.pins, self.read_pointer)
                else:
                    words[i] = integer_word(wanted, value)
        except (TypeError, ValueError, OverflowError) as error:
            if type(error) in (TypeError, ValueError, OverflowError):
                text = self.described[1][i][0]  # the parameter's type, as C text
                error.args = (f"{self.__name__}() argument {i + 1} ({text}): {error}",)
            raise
        return 0


(<PyTypeObject *>NativeFunction).tp_name = b"pyworkq.NativeFunction"
