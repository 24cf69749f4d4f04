# parallel_for's `reduce`, to and from csrc/native/total.h.

from libc.math cimport INFINITY, NAN, ldexp

cdef dict OPERATIONS = {"sum": PWQ_SUM, "min": PWQ_MIN, "max": PWQ_MAX}


cdef pwq_reduction reduction_for(NativeFunction body, reduce) except *:
    cdef char kind = body.result_type.kind
    if reduce is None:
        return pwq_reduction(PWQ_NO_REDUCTION, False, False, 0)
    if not isinstance(reduce, str) or reduce not in OPERATIONS:
        error = ValueError if isinstance(reduce, str) else TypeError
        raise error(f"reduce must be 'sum', 'min', 'max' or None, not {reduce!r}")
    if kind in (KIND_VOID, KIND_POINTER):
        raise TypeError(
            f"reduce={reduce!r} needs a function that returns a number, but {body.__name__}() "
            f"returns {'void' if kind == KIND_VOID else 'a pointer'}: it is {body.described}"
        )
    cdef uint8_t bits = 1 if kind == KIND_BOOL else 8 * body.result_type.size
    return pwq_reduction(OPERATIONS[reduce], kind == KIND_REAL, kind == KIND_SIGNED, bits)


cdef value_of_total(const pwq_total *total, pwq_operation operation, PinningCall call):
    cdef int i
    if total.non_finite == PWQ_NAN:
        return NAN
    if total.non_finite:
        return INFINITY if total.non_finite == PWQ_PLUS_INFINITY else -INFINITY
    if operation != PWQ_SUM:
        return value_of_word(call.result_kind, call.result_size, total.word)
    cdef object exact = 0
    for i in range(<int>PWQ_DIGITS):
        if total.digits[i]:
            exact += <object>total.digits[i] << <object>(i * PWQ_DIGIT_BITS)
    if call.result_kind != KIND_REAL:
        return exact
    # Division would run signal handlers, so shift. The lowest bit is set if any bit was cut off.
    size = abs(exact)
    cut = max(size.bit_length() - 63, 0)
    kept = size >> cut
    cdef double rounded = float(kept | (kept << cut != size))
    return ldexp(rounded if exact >= 0 else -rounded, <int>cut - <int>PWQ_REAL_SCALE)
