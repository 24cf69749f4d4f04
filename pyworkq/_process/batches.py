"""A plain `map`, whose items have no futures and travel to the processes in batches.

The engine has one task for each worker, which sends batch after batch. The process claims each item
as it starts it. So when a batch is slow, or its process dies, or the map is cancelled, the items
that have not started are taken back, and no item waits behind a slow one while a worker is idle.

Items start in order, or some that wait for their neighbours could take every worker. So no batch is
taken while another still has items to start. That costs quick items nothing, since the parent is
what limits them. Slower items go one at a time, and so run side by side.
"""

import heapq
import os
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from pyworkq._engine import Future, Task, call_when_done, monotonic, offer_call, without_frames
from pyworkq._pool import unfinished
from pyworkq._process.worker import Local, Outcomes, ProcessWorker, is_sent_by_name

_SECONDS_FOR_A_BATCH = 0.002
_MOST_GROWTH = 8
_SECONDS_FOR_A_SINGLE = 20e-6  # what it costs the parent to send an item alone
_LONGEST_WAIT = 0.05  # a signal that comes just before a wait interrupts nothing
_INHERITED = "the map belongs to the process that this one forked from"


class _Batch:
    """The items from `start` to `stop`, which one worker has."""

    def __init__(self, start: int, stop: int) -> None:
        self.start = self.ended = start
        self.stop = stop
        self.channel: Any = None  # once the process may claim them
        self.may_shrink = stop > start + 1


class BatchedMap(Local):
    def __init__(self, executor: Any, fn: Any, items: list[Any], has_tuples: bool) -> None:
        self._pool, self._fn, self._items = executor._pyworkq_pool, fn, items
        self._executor, self._has_tuples, self._pid = executor, has_tuples, os.getpid()
        self.__qualname__ = Task(fn, (), {}, Future()).name
        # With their first item. The reader takes no lock, which Ctrl-C could leave it holding.
        self._outcomes: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self._lock = self._pool.maps_lock  # guards the rest
        self._changed = threading.Condition(self._lock)
        self._unsent = [(0, len(items))]  # a heap of ranges
        self._batches: dict[Any, _Batch] = {}  # by the future of the task that has each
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
        return sum(stop - start for start, stop in self._unsent)

    @property
    def waiting(self) -> int:
        """With the lock. The items that wait, less the senders that the engine counts as queued."""
        return self._count_unsent() - sum(not each.running() for each in self._senders)

    def use_every_worker(self) -> None:
        """Once the map has had its turn, its senders go ahead of the tasks that came after it."""
        with self._lock, suppress(RuntimeError):  # a pool that is shut down takes no new sender
            missing = self._pool.sizing.max_workers - len(self._senders)
            if missing >= 1 and self._batches:
                for _ in range(int(min(missing, self._count_unsent()))):
                    self._add_sender(self._executor.options(priority="high"))

    # On the workers' threads.

    def run_on(self, worker: ProcessWorker) -> None:
        size = 1
        while True:
            channel = worker.ready_channel()
            if (batch := self._take(worker.future, min(size, channel.tasks_left))) is None:
                return
            worker.batch_began = monotonic()
            try:
                self._send(worker, channel, batch)
            finally:
                with self._lock:
                    self._give_back(batch, batch.ended)
                    del self._batches[worker.future]
            # By the process's own time, since on a busy machine a round trip alone may take longer.
            growth = _SECONDS_FOR_A_BATCH / max(channel.busy_seconds, 1e-9)
            count = batch.ended - batch.start
            size = max(1, int(count * min(growth, _MOST_GROWTH)))
            if channel.busy_seconds > count * _SECONDS_FOR_A_SINGLE and len(self._senders) > 1:
                size = 1
            if self._makes_way(worker.future):
                return

    def _take(self, sender: Future[Any], size: int) -> _Batch | None:
        with self._lock:
            while any(each.may_shrink for each in self._batches.values()):
                self._changed.wait()
            if not self._unsent:
                self._senders.discard(sender)
                return None
            start, stop = heapq.heappop(self._unsent)
            size = 1 if self._pool.sizing.rate else min(size, stop - start)
            if start + size < stop:
                heapq.heappush(self._unsent, (start + size, stop))
            self._batches[sender] = batch = _Batch(start, start + size)
            self.use_every_worker()
            return batch

    def _send(self, worker: ProcessWorker, channel: Any, batch: _Batch) -> None:
        start, stop = batch.start, batch.stop
        posted: int
        try:
            if is_sent_by_name(self._fn):
                posted = channel.post(self._fn, self._items, start, stop, self._has_tuples)
            else:
                calls: list[Any] = [
                    (self._fn, self._arguments(index), {}) for index in range(start, stop)
                ]
                posted = channel.post(None, calls, 0, len(calls), False)
        except BaseException as error:
            with self._lock:
                if self._end is None:
                    self._record(batch, ([without_frames(error)], [0]))
            return
        with self._lock:
            if self._end is not None:
                return
            self._give_back(batch, start + posted)
            batch.channel = channel

        def revoke() -> int:
            with self._lock:
                self._give_back(batch, batch.stop - channel.revoke())
                return int(start + posted - batch.stop)

        def on_slow_call() -> None:
            if posted > max(1, channel.unclaimed):  # so the process has begun
                revoke()
                self._record(batch, channel.collect(False))

        channel.on_slow_call = on_slow_call
        channel.watch()
        try:
            self._record(batch, worker.exchange(channel, posted, revoke))
        finally:
            channel.on_slow_call = None

    def _give_back(self, batch: _Batch, stop: int) -> None:
        """With the lock. The batch's items from `stop` on have not started."""
        if stop < batch.stop:
            heapq.heappush(self._unsent, (stop, batch.stop))
            batch.stop = stop
            if self._end is not None:
                self._end_unsent()
        batch.may_shrink &= batch.channel is None and stop > batch.ended + 1
        self._changed.notify_all()

    def _record(self, batch: _Batch, outcomes: Outcomes) -> None:
        with self._lock:
            if count := len(outcomes[0]):
                self._outcomes.put((batch.ended, outcomes))
                batch.ended += count
                self._count(completed=count, failed=len(outcomes[1]))
            for index in [each for each in self._futures if batch.start <= each < batch.ended]:
                self._settle(self._futures.pop(index), outcomes, index - batch.ended + count)

    @staticmethod
    def _settle(future: Future[Any], outcomes: Outcomes, place: int) -> None:
        (future.set_exception if place in outcomes[1] else future.set_result)(outcomes[0][place])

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
                if not (self._unsent and (self._pool.sizing.rate or self._pool.has_urgent_task)):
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
            batch = self._batches.get(sender)
            if batch is None or batch.channel is None:
                return None
            self._take_back(batch)  # or the item might be listed, and then never start
            index = max(batch.ended, batch.start + batch.channel.answered)
            if index >= batch.stop:
                return None
            if index not in self._futures:
                self._futures[index] = Future()
                self._futures[index].set_running_or_notify_cancel()
            return self._task(index, self._futures[index])

    def cancel(self, error: BaseException | None = None) -> None:
        """Start no more items. They end with the error, if there is one."""
        with self._lock:
            self._end = self._end or error or CancelledError()
            for batch in self._batches.values():
                self._take_back(batch)
            self._end_unsent()

    def _take_back(self, batch: _Batch) -> None:
        """With the lock. A single call stays posted, since its argument may be on the socket."""
        if batch.channel is None:
            self._give_back(batch, batch.ended)
        elif batch.may_shrink:
            self._give_back(batch, batch.stop - batch.channel.revoke())

    def _end_unsent(self) -> None:
        unsent, self._unsent = sorted(self._unsent), []
        for start, stop in unsent:
            self._count(cancelled=stop - start)
            self._outcomes.put((start, None))
            for index in range(start, stop) if self._pool.tracks_unfinished else ():
                if index in self._futures:  # it was listed as running, but its process had died
                    self._futures.pop(index).set_exception(self._end)
                    continue
                future: Future[Any] = Future()
                future.cancel()
                unfinished.note(self._pool, self._task(index, future), "unstarted")
        self._changed.notify_all()

    def results(self, deadline: float, returns_errors: bool) -> Iterator[Any]:
        index, early = 0, dict[int, Any]()
        try:
            while index < len(self._items):
                while index not in early:
                    wait = max(0, min(deadline - monotonic(), _LONGEST_WAIT))
                    try:
                        first, early[first] = self._outcomes.get(timeout=wait)
                    except Empty:
                        if os.getpid() != self._pid:
                            raise BrokenExecutor(_INHERITED) from None
                        if monotonic() >= deadline:
                            raise TimeoutError from None
                if early[index] is None:
                    raise self._end or CancelledError
                values, errors = early.pop(index)
                index += len(values)
                if errors and not returns_errors:
                    yield from values[: errors[0]]
                    raise values[errors[0]]
                yield from values
        finally:
            if os.getpid() == self._pid:  # a forked process shares the parent's mailboxes
                self.cancel()


def _force(task: Task, pool: Any, executor: object) -> Future[Any]:
    """The map was accepted before a resize gave the pool a bound."""
    pool.force_enqueue(task)
    return task.future
