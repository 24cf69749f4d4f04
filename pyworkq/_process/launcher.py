"""Starting and reaping the processes of one pool."""

import multiprocessing.process
import os
import socket
import sys
import threading
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from multiprocessing import connection
from typing import Any, NamedTuple

from pyworkq._engine import CURSOR_BYTES, Cursors, nap
from pyworkq._process.channel import keep_from_forks
from pyworkq._process.child import Settings, serve
from pyworkq._process.memory import SharedMemory, share_memory
from pyworkq._process.template import Template
from pyworkq._util.after_fork import repair_in_forked_child


class Started(NamedTuple):
    """A process, and the parent's side of what it shares."""

    process: Any
    link: socket.socket
    memory: Any
    cursors: Cursors
    lifeline: Any


class Launcher:
    def __init__(self, context: Any) -> None:
        self.context, self.forks = context, context.get_start_method() == "fork"
        self._start_afresh()
        repair_in_forked_child(self, Launcher._disown)

    def _disown(self) -> None:
        """In a forked child, where multiprocessing would try to join those processes at exit."""
        inherited = [*self.processes.values(), self._template and self._template.process]
        multiprocessing.process._children.difference_update(inherited)  # type: ignore[attr-defined]
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.settings: Settings | None = None  # until the first process has started
        self.processes: dict[int, Any] = {}
        self.is_closed = False
        self._unused: list[Started] = []
        self._cursors: SharedMemory | None = None
        self._template: Template | None = None
        # Starting a process also reaps the others, and two threads that reap one lose its status.
        self._lock = threading.RLock()

    def begin(self, settings: Settings, workers: int) -> bool:
        """Start the first processes on the caller's thread. Returns False if that has been done.

        A fork must come before the pool's threads. The other start methods must raise here, in a
        script without a main guard, or each of its children would start more.
        """
        with self._lock:
            if self.settings is not None or self.is_closed:
                return False
            while len(self._unused) < (workers if self.forks else 1):
                self._unused.append(self._start(settings))
            if self.forks:
                self._template = Template(self.context, settings)
            self.settings = settings
            return True

    def take(self) -> Started:
        with self._lock:
            if self.is_closed or self.settings is None:
                raise BrokenProcessPool("the pool's workers have been stopped")
            if self._unused:
                return self._unused.pop()
            try:
                return self._start(self.settings)
            except OSError:
                if self._template is None:
                    raise
            # Someone has killed the template. A fork beside threads is now the only way to go on.
            self._template.link.close()
            self._template.process.kill()
            self._reap(self._template.process)
            self._template = Template(self.context, self.settings)
            return self._start(self.settings)

    def at_least(self, count: int) -> dict[int, Any]:
        """The processes, with any that a worker's thread was about to start."""
        with self._lock:
            while len(self.processes) < count and self.settings and not self.is_closed:
                self._unused.append(self._start(self.settings))
            return self.processes.copy()

    def _start(self, settings: Settings) -> Started:
        link, theirs = socket.socketpair()
        with theirs, ExitStack() as on_error:
            on_error.enter_context(keep_from_forks(link))
            cursors = self._cursors = self._cursors or SharedMemory(CURSOR_BYTES)
            memory, lifeline = share_memory(link, cursors)
            on_error.enter_context(lifeline)
            if self._template is None:
                process = self.context.Process(target=serve, args=(theirs, settings))
                process.start()
            else:
                process = self._template.start_worker(theirs)
            on_error.pop_all()
        self.processes[process.pid] = process
        return Started(process, link, memory, Cursors(cursors.view), lifeline)

    def _exitcode_of(self, process: Any) -> int | None:
        with self._lock:
            if (exitcode := process.exitcode) is not None:
                process.join()  # so that multiprocessing lets go of it, and of its descriptors
            return exitcode  # type: ignore[no-any-return]

    def has_ended(self, process: Any) -> bool:
        """The children of a fork server or a template have an exit code as soon as that dies."""
        if self._exitcode_of(process) is None:
            return False
        if sys.platform != "win32":
            with suppress(OSError):
                os.kill(process.pid, 0)
                return False
        return True

    def finish(self, started: Started) -> int | None:
        """Have a process end once it is idle, wait for that, and return its exit code."""
        with started.lifeline:
            started.link.close()
            exitcode = self._reap(started.process)
        self.processes.pop(started.process.pid, None)
        return exitcode

    def _reap(self, process: Any) -> int | None:
        """A process closes its sentinel just before it can be reaped, or never if it has forked."""
        tries = 0
        while (exitcode := self._exitcode_of(process)) is None and tries < 1000:
            with suppress(OSError, ValueError):  # another thread has just seen it end
                if connection.wait([process.sentinel], 0.05):
                    tries += 1  # a program that ignores SIGCHLD is given no exit code
                    nap(tries * 2e-5 / 10)
        return exitcode

    def signal_all(self, method: str) -> None:
        """Start no more processes, and call "terminate" or "kill" on the others."""
        with self._lock:
            self.is_closed = True
            if self.settings is not None and self.settings.outlives_sigterm:
                method = "kill"
            for process in self.processes.copy().values():
                getattr(process, method)()

    def dismiss(self) -> None:
        """Start no more processes, and have those end that no worker's thread has taken."""
        with self._lock:
            self.is_closed = True
            for each in [*self._unused, self._template]:
                if each is not None:
                    each.link.close()

    def close(self) -> None:
        """The same, and wait for them. The template ends once its workers have."""
        self.dismiss()
        with self._lock:
            unused, self._unused = self._unused, []
            template, self._template, self.settings = self._template, None, None
            cursors, self._cursors = self._cursors, None
        if cursors is not None:
            cursors.close()
        for each in unused:
            self.finish(each)
        if template is not None:
            self._reap(template.process)
