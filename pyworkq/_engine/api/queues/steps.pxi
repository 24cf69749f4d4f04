# The steps that Queue's methods are made of.

cdef extern from "attached.h":
    pwq_status attached_ring_push(pwq_ring *ring, uintptr_t item)
    pwq_status attached_queue_push(pwq_queue *queue, uintptr_t item)
    pwq_status attached_pop(pwq_ring *ring, pwq_queue *queue, uintptr_t required, uintptr_t *item)

cdef enum:
    PAUSES_BETWEEN_POLLS = 16

# A test of whether a wait would be needless.
ctypedef bint (*queue_test)(Queue queue, pwq_hazards *mine) noexcept


# Counting.

cdef inline uint64_t pushes(Queue queue, pwq_hazards *mine) noexcept:
    cdef uint64_t into_ring = pwq_ring_pushed(&queue.ring) if queue.ring.slots != NULL else 0
    return into_ring + pwq_queue_pushed(&queue.linked, mine)


cdef uint64_t size_of(Queue queue, pwq_hazards *mine) noexcept:
    cdef uint64_t pushed = 0, popped = 0
    if queue.ring.slots != NULL:
        pushed = pwq_ring_pushed(&queue.ring)  # first, so that the size never exceeds the bound
        popped = min(pushed, pwq_ring_popped(&queue.ring))
    return pushed - popped + pwq_queue_size(&queue.linked, mine)


cdef bint is_full(Queue queue, pwq_hazards *mine) noexcept:
    cdef uint64_t bound = pwq_load_u64(&queue.bound)
    return bound != 0 and size_of(queue, mine) >= bound


cdef inline uint64_t count_unfinished(Queue queue, pwq_hazards *mine) noexcept:
    cdef uint64_t finished = pwq_load_u64(&queue.finished)  # first, so it is at most the pushes
    return pushes(queue, mine) - finished


cdef bint finish_one(Queue queue, pwq_hazards *mine) noexcept:
    cdef uint64_t finished = pwq_load_u64(&queue.finished)
    while finished < pushes(queue, mine):
        if pwq_cas_u64(&queue.finished, &finished, finished + 1):
            if pwq_search_parked(&queue.joiners.search) and is_finished(queue, mine):
                wake_all(queue, &queue.joiners)
            return True
    return False


# One attempt.

cdef cbool has_no_searcher(void *unused, uint64_t searchers) noexcept nogil:
    return searchers == 0


cdef inline void wake_one(Queue queue, Waiters *side) noexcept:
    if pwq_search_parked(&side.search):
        repair_after_fork(queue)
        pwq_search_ensure(&side.search, has_no_searcher, NULL)


cdef inline bint try_put(Queue queue, item) except -1:
    """Returns False if there is no room."""
    cdef uintptr_t word = <uintptr_t><PyObject *>item
    cdef pwq_status status = PWQ_CLOSED
    Py_INCREF(item)
    share_reference(item)
    if queue.ring.slots != NULL:
        status = attached_ring_push(&queue.ring, word)
    if status == PWQ_CLOSED:
        status = push_linked(queue, word)
    if status == PWQ_OK:
        wake_one(queue, &queue.getters)
        return True
    Py_DECREF(item)
    if status == PWQ_NO_MEMORY:
        raise MemoryError()
    if status == PWQ_CLOSED or pwq_load_u32(&queue.shut_down):
        raise ShutDown
    return False


cdef inline pwq_status push_linked(Queue queue, uintptr_t item) noexcept:
    if pwq_load_u64(&queue.bound) == 0:
        return attached_queue_push(&queue.linked, item)
    cdef pwq_hazards *mine = pwq_hazards_mine()
    return PWQ_NO_MEMORY if mine == NULL else push_within_bound(queue, mine, item)


cdef pwq_status push_within_bound(Queue queue, pwq_hazards *mine, uintptr_t item) noexcept:
    cdef uint64_t bound
    cdef pwq_status status = PWQ_FULL
    repair_after_fork(queue)
    with cython.critical_section(queue):
        if queue.known_room == 0:
            bound = pwq_load_u64(&queue.bound)
            queue.known_room = bound - min(bound, size_of(queue, mine)) if bound else 1
        if queue.known_room:
            queue.known_room -= 1
            status = attached_queue_push(&queue.linked, item)
    return status


cdef inline pwq_status pop_item(Queue queue, uintptr_t take, uintptr_t *item) noexcept:
    return attached_pop(&queue.ring, &queue.linked, take, item)


cdef inline pwq_status try_get(Queue queue, uintptr_t *item) noexcept:
    cdef pwq_status status = pop_item(queue, PWQ_TAKE_ANY, item)
    if status == PWQ_OK:
        wake_one(queue, &queue.putters)
    return status


cdef void release_items(Queue queue) noexcept:
    cdef uintptr_t item
    while queue.has_linked and pop_item(queue, PWQ_TAKE_ANY, &item) == PWQ_OK:
        take_over(<PyObject *>item)


# Waiting.

cdef bint can_put(Queue queue, pwq_hazards *mine) noexcept:
    return pwq_load_u32(&queue.shut_down) or not is_full(queue, mine)


cdef bint can_get(Queue queue, pwq_hazards *mine) noexcept:
    cdef uintptr_t item
    return pop_item(queue, PWQ_TAKE_NONE, &item) != PWQ_EMPTY


cdef bint is_finished(Queue queue, pwq_hazards *mine) noexcept:
    return count_unfinished(queue, mine) == 0


cdef struct Poll:
    PyObject *queue
    queue_test is_needless
    pwq_hazards *mine


cdef cbool poll_after_a_pause(void *context) noexcept:
    """Each poll takes a cache line from the other side, so pause to let a few items gather."""
    cdef Poll *poll = <Poll *>context
    for _ in range(<int>PAUSES_BETWEEN_POLLS):
        pwq_cpu_relax()
    return poll.is_needless(<Queue>poll.queue, poll.mine)


cdef bint poll_before_joining(Waiters *side, Poll poll) noexcept:
    """Without a GIL the other side runs meanwhile, and polling saves it the wait set's lock."""
    if not pwq_search_claim(&side.search):
        return False
    cdef bint paid = pwq_spin_until(&side.spin, <ready_test><void *>poll_after_a_pause, &poll)
    pwq_search_change(&side.search, PWQ_SEARCHER, 0)
    return paid


cdef int wait_once(
    Queue queue, Waiters *side, queue_test is_needless, pwq_end end, uint64_t deadline
) except -1:
    """Wait once. The caller must then make an attempt and, if that succeeds, `wake_successor`."""
    cdef pwq_hazards *mine = my_hazards()
    cdef pwq_spin *spin = &side.spin if end == PWQ_AT_BACK else NULL
    cdef QueueWait wait
    repair_after_fork(queue)
    wait.waiters, wait.deadline = &side.search.parked, deadline
    if spin != NULL and not THREADS_TAKE_TURNS:
        if poll_before_joining(side, Poll(<PyObject *>queue, is_needless, mine)):
            return 0
        spin = NULL
    pwq_search_join(&side.search, &wait.waiter, end)
    if is_needless(queue, mine) or not wait_in_set(&wait, spin):
        pwq_waitset_leave(wait.waiters, &wait.waiter)
    pwq_search_change(&side.search, wait.waiter.item, 0)
    if PyThread_get_thread_ident() == main_thread:
        # Handlers run first, so that Ctrl-C loses no item. They may raise, so pass the wake-up on.
        wake_successor(queue, side, is_needless)
        PyErr_CheckSignals()
    return 0


cdef inline void wake_successor(Queue queue, Waiters *side, queue_test could_succeed) noexcept:
    # This thread has waited, so it has its hazard record.
    if pwq_search_parked(&side.search) and could_succeed(queue, pwq_hazards_mine()):
        wake_one(queue, side)


cdef int put_waiting(Queue queue, item, bint block, timeout) except -1:
    # As in queue.Queue, only a bounded queue checks the timeout.
    cdef uint64_t deadline = queue_deadline(block, timeout if pwq_load_u64(&queue.bound) else None)
    cdef pwq_end end = PWQ_AT_BACK
    while not try_put(queue, item):
        if has_passed(deadline):
            raise Full
        wait_once(queue, &queue.putters, can_put, end, deadline)
        end = PWQ_AT_FRONT
    if end == PWQ_AT_FRONT:
        wake_successor(queue, &queue.putters, can_put)
    return 0


cdef get_waiting(Queue queue, uint64_t deadline):
    cdef uintptr_t item
    cdef pwq_status status
    cdef pwq_end end = PWQ_AT_BACK
    while (status := try_get(queue, &item)) == PWQ_EMPTY:
        if has_passed(deadline):
            raise Empty
        wait_once(queue, &queue.getters, can_get, end, deadline)
        end = PWQ_AT_FRONT
    if end == PWQ_AT_FRONT:
        wake_successor(queue, &queue.getters, can_get)
    if status == PWQ_OK:
        return take_over(<PyObject *>item)
    raise ShutDown if status == PWQ_CLOSED else MemoryError
