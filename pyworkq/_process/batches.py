"""A plain `map`, whose items have no futures and travel to the processes in batches.

The engine has one task for each worker, which sends batch after batch. Every free worker is sent
the same batch, and their processes claim its items one at a time from a shared cursor. So the items
start in order, none waits behind a slow one while a worker is idle, and a death or a cancel takes
no item that has not started.
"""

import heapq
import os
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from pyworkq._engine import Future, Task, call_when_done, monotonic, offer_call, without_frames
from pyworkq._pool import unfinished
from pyworkq._process.worker import Local, Outcomes, ProcessWorker, is_sent_by_name

_SECONDS_FOR_A_BATCH = 0.004
_MOST_GROWTH = 8
_LONGEST_WAIT = 0.05  # a signal that comes just before a wait interrupts nothing
_NEVER_STARTED = object()  # stands for the outcomes from there on
_INHERITED = "the map belongs to the process that this one forked from"


class _Batch:
    """The items from `start` to `stop`. A single one has no cursor, and only one worker."""

    def __init__(self, start: int, stop: int) -> None:
        self.start, self.stop = start, stop
        self.unanswered = set(range(start, stop))
        self.members = 0  # the workers that have been sent it
        self.calls: tuple[Any, ...] = ()
        self.cursor: int | None = None
        self.cursors: Any = None

    def count_unclaimed(self) -> int:
        return 0 if self.cursor is None else int(self.cursors.left(self.cursor))


class BatchedMap(Local):
    def __init__(self, executor: Any, fn: Any, items: list[Any], has_tuples: bool) -> None:
        self._pool, self._fn, self._items = executor._pyworkq_pool, fn, items
        self._executor, self._has_tuples, self._pid = executor, has_tuples, os.getpid()
        self.__qualname__ = Task(fn, (), {}, Future()).name
        # Indices, values and the indices of errors. The reader takes no lock, because Ctrl-C
        # could leave it holding one.
        self._outcomes: SimpleQueue[tuple[Any, Any, Any]] = SimpleQueue()
        self._lock = self._pool.maps_lock  # guards the rest
        self._changed = threading.Condition(self._lock)
        self._unsent = [(0, len(items))]  # a heap of ranges
        self._newest = _Batch(0, 0)  # no other batch has items left to claim
        self._pickling: range | None = None  # the items of the batch that is being made
        self._size = 1  # of the next batch
        self._sending: dict[Any, tuple[_Batch, Any]] = {}  # and its channel, by the sender's future
        self._futures: dict[int, Future[Any]] = {}  # of the items that a drain has asked about
        self._senders: set[Future[Any]] = set()  # but for those that will take no more batches
        self._end: BaseException | None = None  # of the items that will not be sent
        self._uncounted = 0  # the engine counts the senders, which stand for so many items
        self._held_back = 0  # cancelled items, for which those senders may have to stand

    def start(self) -> None:
        executor = self._executor
        self._pool.launch()  # so that no fork copies a held lock
        with self._lock:
            self._pool.maps.add(self)
            self._pool.items["accepted"] += len(self._items)
            try:
                for _ in range(int(executor._max_workers) or 1):
                    self._add_sender(executor)
            except BaseException:
                self._pool.maps.discard(self)
                self._pool.items["accepted"] -= self._count_unsent()
                self._unsent.clear()
                raise

    def _add_sender(self, executor: Any) -> None:
        future = offer_call(executor, _force, None, self, (), {})
        self._senders.add(future)
        self._uncounted += 1
        self._pool.items["accepted"] -= 1
        call_when_done(future, self._sender_ended)

    def _sender_ended(self, future: Future[Any]) -> None:
        with self._lock:
            self._senders.discard(future)
            if not self._senders:
                self.cancel(None if future.cancelled() else future.exception())
                self._pool.maps.discard(self)
                self._pool.items["accepted"] += self._uncounted - self._held_back
                self._executor, self._uncounted, self._held_back = None, 0, 0

    def _count_unsent(self) -> int:
        unsent = sum(stop - start for start, stop in self._unsent)
        return unsent + len(self._pickling or ()) + self._newest.count_unclaimed()

    @property
    def waiting(self) -> int:
        """With the lock. The items that wait, less the senders that the engine counts as queued."""
        return self._count_unsent() - sum(not each.running() for each in self._senders)

    def use_every_worker(self) -> None:
        """Once the map has had its turn, its senders go ahead of the tasks that came after it."""
        with self._lock, suppress(RuntimeError):  # a pool that is shut down takes no new sender
            missing = self._pool.sizing.max_workers - len(self._senders)
            if missing >= 1 and self._sending:
                for _ in range(int(min(missing, self._count_unsent()))):
                    self._add_sender(self._executor.options(priority="high"))

    def recall_workers(self) -> None:
        """Have each worker come back after its present item, since it may have to make way."""
        with self._lock:
            for batch, channel in self._sending.values():
                if batch.cursor is not None:
                    channel.revoke()

    @property
    def _engine_has_a_say(self) -> bool:
        return bool(self._pool.sizing.rate or self._pool.has_urgent_task)

    # On the workers' threads.

    def run_on(self, worker: ProcessWorker) -> None:
        while batch := self._post(worker.future, channel := worker.ready_channel()):
            worker.batch_began = monotonic()
            channel.on_slow_call = partial(self._on_slow_call, batch, channel)
            try:
                self._record(batch, channel, worker.exchange(channel))
            finally:
                channel.on_slow_call = None
                with self._lock:
                    del self._sending[worker.future]
                    batch.members -= 1
                    self._close_if_over(batch)
                    self._choose_size(batch, channel)
            if self._makes_way(worker.future):
                return

    def _post(self, sender: Future[Any], channel: Any) -> _Batch | None:
        """Give the channel the next items to start. Returns None if there are no more."""
        while True:
            with self._lock:
                while self._pickling is not None:
                    self._changed.wait()
                if self._newest.count_unclaimed():
                    return self._join(sender, channel, self._newest)
                if not self._unsent:
                    self._senders.discard(sender)
                    return None
                start, stop = heapq.heappop(self._unsent)
                taken = min(stop, start + (1 if self._pool.sizing.rate else self._size))
                self._give_back(taken, stop)
                self._pickling = range(start, taken)
                cursor = self._pool.free_cursors.pop() if self._pool.free_cursors else None
            posted, error = self._pickle(channel, start, start + 1 if cursor is None else taken)
            with self._lock:
                self._changed.notify_all()
                was_cancelled, self._pickling = not self._pickling, None
                if cursor is not None and (was_cancelled or posted == 1):
                    self._pool.free_cursors.append(cursor)
                if was_cancelled:
                    continue
                self._give_back(start + posted, taken)
                batch = _Batch(start, start + posted)
                if error is not None:
                    self._record(batch, None, ([error], [0]))
                    continue
                if cursor is not None and posted > 1:
                    batch.calls, batch.cursor = channel.copy_of_calls(), cursor
                    batch.cursors, self._newest = channel.started.cursors, batch
                    batch.cursors.exchange(cursor, posted)
                return self._join(sender, channel, batch)

    def _pickle(self, channel: Any, start: int, stop: int) -> tuple[int, BaseException | None]:
        """Returns how many items fit, or else 1 and the error of the first."""
        try:
            if is_sent_by_name(self._fn):
                return channel.post(self._fn, self._items, start, stop, self._has_tuples), None
            calls: list[Any] = [(self._fn, self._arguments(i), {}) for i in range(start, stop)]
            return channel.post(None, calls, 0, len(calls), False), None
        except BaseException as error:
            return 1, without_frames(error)

    def _join(self, sender: Future[Any], channel: Any, batch: _Batch) -> _Batch:
        if batch.cursor is not None:
            most = 1 if self._engine_has_a_say else min(channel.tasks_left, len(batch.unanswered))
            channel.post_shared(batch.calls, batch.cursor, most)
        batch.members += 1
        self._sending[sender] = batch, channel
        self.use_every_worker()
        return batch

    def _on_slow_call(self, batch: _Batch, channel: Any) -> None:
        """A key or a delay may release a task of high priority, and tells nobody."""
        if batch.cursor is not None and channel.begun:
            channel.revoke()
            self._record(batch, channel, channel.collect(False))

    def _choose_size(self, batch: _Batch, channel: Any) -> None:
        """By the process's own time, since on a busy machine a round trip alone may take longer."""
        if channel.collected:
            seconds_each = max(channel.busy_seconds, 1e-9) / channel.collected
            fitting = _SECONDS_FOR_A_BATCH * len(self._senders) / seconds_each
            self._size = max(1, int(min(fitting, _MOST_GROWTH * (batch.stop - batch.start))))

    def _close_if_over(self, batch: _Batch) -> None:
        if batch.members or batch.count_unclaimed():
            return
        if batch.cursor is not None:
            self._pool.free_cursors.append(batch.cursor)
            batch.cursor = batch.cursors = None
        while batch.unanswered:  # its process died before it began the item
            self._give_back(index := batch.unanswered.pop(), index + 1)

    def _give_back(self, start: int, stop: int) -> None:
        """With the lock, for items that have not started."""
        if start < stop:
            heapq.heappush(self._unsent, (start, stop))
            if self._end is not None:
                self._end_unsent()

    def _record(self, batch: _Batch, channel: Any, outcomes: Outcomes) -> None:
        values, errors = outcomes
        if not values:
            return
        places = [0] if batch.cursor is None else channel.places[-len(values) :]
        indices = [batch.start + place for place in places]
        failed = {indices[place] for place in errors}
        with self._lock:
            batch.unanswered.difference_update(indices)
            self._count(completed=len(values), failed=len(failed))
            self._outcomes.put((indices, values, failed))
            for index in self._futures.keys() & indices if self._futures else ():
                future, value = self._futures.pop(index), values[indices.index(index)]
                (future.set_exception if index in failed else future.set_result)(value)

    def _count(self, completed: int = 0, failed: int = 0, cancelled: int = 0) -> None:
        """A sender stands for an item that has completed or, if none does, for a cancelled one."""
        for_senders = min(self._uncounted, completed)
        self._uncounted -= for_senders
        completed, cancelled = completed - for_senders, cancelled + self._held_back
        self._held_back = min(self._uncounted, cancelled)
        cancelled -= self._held_back
        self._pool.items.update(completed=completed, failed=failed, cancelled=cancelled)

    def _makes_way(self, sender: Future[Any]) -> bool:
        """Return to the engine if it has a say: for a task of high priority, a rate or a resize."""
        with self._lock, suppress(RuntimeError):  # a pool that is shut down takes no new sender
            if len(self._senders) < self._pool.sizing.max_workers + 1:
                if not (self._engine_has_a_say and self._count_unsent()):
                    return False
                self._add_sender(self._executor.options(priority="high"))
            self._senders.discard(sender)
            return True
        return False

    # On any thread.

    def _arguments(self, index: int) -> tuple[Any, ...]:
        return self._items[index] if self._has_tuples else (self._items[index],)

    def _task(self, index: int, future: Future[Any]) -> Task:
        return Task(self._fn, self._arguments(index), {}, future)

    def running_task(self, sender: Future[Any]) -> Task | None:
        with self._lock:
            if sender not in self._sending:
                return None
            batch, channel = self._sending[sender]
            # In this order, so that the place is that of the call which has not been answered.
            begun, place = (1, 0) if batch.cursor is None else (channel.begun, channel.last_place)
            if channel.answered >= begun or (index := batch.start + place) not in batch.unanswered:
                return None
            if index not in self._futures:
                self._futures[index] = Future()
                self._futures[index].set_running_or_notify_cancel()
            return self._task(index, self._futures[index])

    def cancel(self, error: BaseException | None = None) -> None:
        """Start no more items. They end with the error, if there is one."""
        with self._lock:
            self._end = self._end or error or CancelledError()
            if pickling := self._pickling:
                self._pickling = range(0)
                self._give_back(pickling.start, pickling.stop)
            # A single call stays posted, since its argument may be on the socket.
            if (batch := self._newest).cursor is not None:
                unclaimed = range(batch.stop - batch.cursors.exchange(batch.cursor, 0), batch.stop)
                batch.unanswered.difference_update(unclaimed)
                self._give_back(unclaimed.start, unclaimed.stop)
                self._close_if_over(batch)
            self._end_unsent()

    def _end_unsent(self) -> None:
        unsent, self._unsent = sorted(self._unsent), []
        for start, stop in unsent:
            self._count(cancelled=stop - start)
            self._outcomes.put(([start], [_NEVER_STARTED], {start}))
            for index in range(start, stop) if self._pool.tracks_unfinished else ():
                if index in self._futures:  # it was listed as running, but its process had died
                    self._futures.pop(index).set_exception(self._end)
                    continue
                future: Future[Any] = Future()
                future.cancel()
                unfinished.note(self._pool, self._task(index, future), "unstarted")

    def results(self, deadline: float, returns_errors: bool) -> Iterator[Any]:
        early, failed = dict[int, Any](), set[int]()
        try:
            for index in range(len(self._items)):
                while index not in early:
                    wait = max(0, min(deadline - monotonic(), _LONGEST_WAIT))
                    try:
                        indices, values, errors = self._outcomes.get(timeout=wait)
                        early.update(zip(indices, values, strict=True))
                        failed |= errors
                        del values
                    except Empty:
                        if os.getpid() != self._pid:
                            raise BrokenExecutor(_INHERITED) from None
                        if monotonic() >= deadline:
                            raise TimeoutError from None
                if index in failed and early[index] is _NEVER_STARTED:
                    raise self._end or CancelledError
                if index in failed and not returns_errors:
                    raise early.pop(index)
                yield early.pop(index)
        finally:
            if os.getpid() == self._pid:  # a forked process shares the parent's mailboxes
                self.cancel()


def _force(task: Task, pool: Any, executor: object) -> Future[Any]:
    """The map was accepted before a resize gave the pool a bound."""
    pool.force_enqueue(task)
    return task.future
