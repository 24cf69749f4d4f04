# Lists that allocate nothing, and that any member can leave at once. They own no reference.


cdef inline void append_link(Chain *chain, Link *link, member) noexcept:
    link[0] = Link(chain, chain.last, NULL, <PyObject *>member)
    if chain.last == NULL:
        chain.first = link
    else:
        chain.last.next = link
    chain.last = link


cdef inline void remove_link(Link *link) noexcept:
    """From whichever chain it is in, if any."""
    if link.chain == NULL:
        return
    if link.previous == NULL:
        link.chain.first = link.next
    else:
        link.previous.next = link.next
    if link.next == NULL:
        link.chain.last = link.previous
    else:
        link.next.previous = link.previous
    link.chain = NULL


cdef inline OptionState first_in(Chain *chain):
    return None if chain.first == NULL else <OptionState>chain.first.member
