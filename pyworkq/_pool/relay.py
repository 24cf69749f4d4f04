"""Submitting through code that we cannot see into, for a submitter that must not block.

That is an overridden `submit`, a user's policy or another library's executor. A helper thread calls
it, and the submitter gets a relay: a future that follows the one which that code returns.
"""

from __future__ import annotations

import contextvars
from functools import partial

from pyworkq._engine import Future, call_when_done, cancel_or_stop, fail
from pyworkq._pool.unfinished import as_follow_up

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyworkq._engine import Pool, Submission


def call_user_code(
    pool: Any,
    submission: Submission,
    submit: Callable[[Submission], Future[Any]],
    refused: Future[Any] | None = None,
) -> Future[Any]:
    """Return `submit(submission)`, or a relay if this thread may not call it.

    `refused` is the task that a policy is given, which may wait for room inside that policy.
    """
    if submission.may_call_user_code:
        return submit(submission)
    call = partial(submit, submission.replace(may_call_user_code=True))
    if submission.group is not None:  # the relay can be cancelled while the task runs on
        call = partial(submission.group.adopt, call)
    relay = _Relay(pool, refused)
    follow = partial(contextvars.copy_context().run, relay.follow, as_follow_up(call))
    pool.submit_helper.call_soon(follow)
    return relay


class _Relay(Future):  # type: ignore[type-arg]
    def __init__(self, pool: Pool, refused: Future[Any] | None) -> None:
        self._pool = pool
        self._source = refused

    def _task_in(self, pool: Pool) -> Future[Any] | None:
        return (self._source or self) if pool is self._pool else None

    def follow(self, submit: Callable[[], Future[Any]]) -> None:
        try:
            if not self.cancelled():
                self._source = source = submit()
                self._pool.note_release()
                call_when_done(source, self._copy_outcome)
                call_when_done(self, lambda _: cancel_or_stop(source) if self.cancelled() else None)
        except BaseException as error:
            fail(self, error)

    def _copy_outcome(self, source: Future[Any]) -> None:
        if source.cancelled():
            self.cancel()
        elif (error := source.exception()) is not None:
            fail(self, error)
        elif self.running() or (not self.done() and self.set_running_or_notify_cancel()):
            self.set_result(source.result())
