"""The same combinations on a full process pool: a sample, or all with ALL_COMBINATIONS=1."""

import functools
import os
import random
from contextlib import ExitStack

import pytest

import pyworkq

from ..processes import support
from ..processes.support import FORKS, board, forked_pool, held, mark
from ..support import PATIENCE, wait_until
from .catalogue import CALLERS, ENTRIES, OPTIONS, Job, combinations
from .test_combinations import no_reports  # noqa: F401
from .trial import Trial, runs_in_caller, try_all

pytestmark = FORKS
SAMPLE = 6  # for each entry point
STARTS, STARTS_IN_PARENT, ENDS = range(3)


def task(argument):
    parent, is_retried, times_out = argument
    if os.getpid() == parent:
        mark(STARTS_IN_PARENT)
    held(STARTS)
    if is_retried and board[STARTS] == 1:
        raise OSError("the first attempt fails")
    if times_out:
        wait_until(lambda: os.getpid() == parent and pyworkq.stop_requested())  # or it is killed
    mark(ENDS)
    return "result"


class ProcessTrial(Trial):
    """A task in another process cannot submit to the pool, so the caller is a thread or a loop."""

    def use(self, pool, cleanup):
        argument = os.getpid(), self.is_retried, self.times_out
        try:
            job = Job(self.combination.view_of(pool), task, argument, self.folder, cleanup)
            return self.combination.caller.enter(self.combination.entry, job)
        except Exception as error:
            self.decisions.put(None)
            return error.exceptions[0] if isinstance(error, ExceptionGroup) else error

    def run(self):
        combination = self.combination
        support.clear_board()
        with ExitStack() as cleanup:
            pool = combination.make_pool(
                cleanup, 1, 1, on_error=lambda _, error: self.errors.append(error)
            )
            cleanup.callback(support.open_gate)
            self.watch_policy(pool)
            [running] = support.occupy(pool)
            shares_key = self.endings and "key" in combination.option.of_task
            (combination.view_of(pool) if shares_key else pool).submit(int)
            called = combination.caller.start(pool, functools.partial(self.use, pool, cleanup))
            if (is_waiting := self.decisions.get(timeout=PATIENCE)) is not None:
                wait_until(is_waiting)
            support.open_gate()
            outcome = called.result(PATIENCE)
            if self.endings == {"runs"} and not combination.entry.waits:
                wait_until(lambda: self.errors if self.times_out else board[ENDS])
        self.attempts = [None] * board[STARTS]
        if self.endings == {"runs"}:
            self.check_run(outcome)
        else:
            self.check_refusal(outcome, pool.stats())
        stats = pool.stats()
        assert running.exception(0) is None
        assert stats.accepted == stats.completed + stats.cancelled + stats.dropped

    def check_run(self, outcome):
        stays = runs_in_caller(self.combination) or self.combination.policy.action == "overflows"
        assert board[STARTS_IN_PARENT] == board[STARTS] * stays
        attempts = 1 + self.is_retried
        assert board[STARTS] == attempts or (self.times_out and not board[STARTS])
        self.check_outcome(outcome, self.times_out or board[ENDS] == 1)


@pytest.mark.parametrize("entry", [name for name in ENTRIES if name != "journal"])
def test_a_task_runs_or_is_refused_once_and_in_the_right_process(entry, tmp_path):
    callers = {name: caller for name, caller in CALLERS.items() if not caller.is_worker}
    options = {name: option for name, option in OPTIONS.items() if name != "copy_context"}
    tables = {"processes": forked_pool}, {entry: ENTRIES[entry]}, callers
    chosen = list(combinations(*tables, options=options))
    if not os.environ.get("ALL_COMBINATIONS"):
        chosen = random.Random(entry).sample(chosen, SAMPLE)
    try_all(chosen, tmp_path, ProcessTrial)
