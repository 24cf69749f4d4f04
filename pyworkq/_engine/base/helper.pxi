# Helper threads, for calls that may block or run a user's code, where the caller must do neither.
#
# This is in Cython so that Ctrl-C cannot interrupt it. A caller never waits for a lock, because it
# may be a signal handler that has interrupted that lock's holder.

# How long an idle thread stays, so that a trickle of calls does not start a thread for each.
cdef double HELPER_IDLE_SECONDS = 0.05

cdef set starting_helpers = set()  # exit does not yet know that it must wait for these threads
cdef object logger = logging.getLogger("pyworkq")


@cython.final
cdef class Helper:
    """Helper(name, max_threads=1, daemon=False)\n--\n
    Starts calls in order, on at most `max_threads` threads that exist only while there are calls.
    """

    def __cinit__(self, str name not None, Py_ssize_t max_threads=1, bint daemon=False):
        self.name, self.max_threads, self.daemon = name, max_threads, daemon
        self.catch_up_with_fork()

    cdef int catch_up_with_fork(self) except -1:
        if self.generation != fork_generation:
            calls, idle, idents = collections.deque(), [], set()
            with cython.critical_section(fork_repairs):
                if self.generation != fork_generation:
                    free_inherited_mutex(self)
                    if self.calls is not None:
                        Py_INCREF(self.calls)  # the parent's calls are leaked, as its tasks are
                    self.calls, self.idle, self.idents = calls, idle, idents
                    self.threads = self.running = 0
                    self.generation = fork_generation
        return 0

    @property
    def is_this_thread(self):
        """Whether the calling thread is one of this helper's."""
        self.catch_up_with_fork()
        return PyThread_get_thread_ident() in self.idents

    @property
    def is_busy(self):
        """Whether a call is waiting or under way, other than the calling thread's own."""
        cdef bint is_mine = self.is_this_thread
        with cython.critical_section(self):
            return len(self.calls) + self.running > is_mine

    def call_soon(self, action):
        """Raises RuntimeError and drops the call if there is no thread and none can start."""
        self.catch_up_with_fork()
        with cython.critical_section(self):
            self.calls.append(action)
            if self.idle:
                return self.idle.pop().release()
            if self.threads == self.max_threads:
                return
            self.threads += 1
        try:
            self._start_thread()
        except BaseException:
            with cython.critical_section(self):
                self.threads -= 1
                is_dropped = self.threads == 0 and action in self.calls
                if is_dropped:
                    self.calls.remove(action)
            if is_dropped:
                raise

    def call_soon_or_here(self, action):
        """As `call_soon`, but make the call on this thread if no other can start."""
        try:
            return self.call_soon(action)
        except RuntimeError:
            pass
        action()

    def call_later(self, delay, action):
        """Return a `DelayedCall`. Exit does not wait for the delay."""
        return DelayedCall(delay, functools.partial(self.call_soon_or_here, action))

    def _start_thread(self):
        thread = functools.partial(
            threading.Thread, target=self._serve, name=self.name, daemon=self.daemon
        )
        if not self.daemon and PyThread_get_thread_ident() != main_thread:
            return start_thread(thread())
        # Through a bare thread, since `Thread.start` takes locks, waits and can be interrupted.
        refuse_thread_if_finalizing()
        starting_helpers.add(thread)
        try:
            _thread.start_new_thread(self._start_from_bare_thread, (thread,))
        except BaseException:
            starting_helpers.discard(thread)
            raise

    def _start_from_bare_thread(self, thread):
        try:
            start_thread(thread())
        except Exception:  # this was the last thread to be had
            self._serve()
        finally:
            starting_helpers.discard(thread)

    def _serve(self):
        cdef uint32_t generation = fork_generation
        cdef bint has_waited = False
        sleep, ident = _thread.allocate_lock(), PyThread_get_thread_ident()
        self.idents.add(ident)
        while generation == fork_generation and (action := self.take_call(sleep, has_waited)):
            if action is sleep:
                has_waited = not sleep.acquire(True, 0 if is_exiting() else HELPER_IDLE_SECONDS)
                continue
            try:
                action()
            except BaseException:
                logger.exception("a call on the thread %r raised", self.name)
            action, has_waited = None, False
            with cython.critical_section(self):
                self.running -= 1
        self.idents.discard(ident)

    cdef take_call(self, sleep, bint has_waited):
        """Return the next call, or `sleep` for the thread to wait on, or None for it to end."""
        with cython.critical_section(self):
            if sleep in self.idle:
                self.idle.remove(sleep)
            sleep.acquire(False)
            if self.calls:
                self.running += 1
                return self.calls.popleft()
            if has_waited:
                self.threads -= 1
                return None
            self.idle.append(sleep)
            return sleep


def await_helper_starts():
    """For exit, which waits only for the threads that `threading` already knows."""
    while starting_helpers:
        nap(0.001)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=starting_helpers.clear)
