"""A lone surrogate, as from a file's name, does not keep a record out of a log file."""

import logging
from contextlib import closing

import pytest

import pyworkq
from pyworkq._util.log import logger

from ..support import PATIENCE, throw


@pytest.fixture
def read_log(tmp_path):
    with closing(logging.FileHandler(tmp_path / "log", encoding="utf-8")) as handler:
        logger.addHandler(handler)
        yield lambda: (tmp_path / "log").read_text("utf-8")
        logger.removeHandler(handler)


def fail(*args):
    throw(OSError("no file a\udc80"))


@pytest.mark.parametrize("on_error", [None, fail])
def test_the_error_of_an_executed_task_is_logged(read_log, on_error):
    with pyworkq.ThreadPoolExecutor(1, on_error=on_error) as pool:
        pool.execute(fail)
    assert "OSError: no file a\\udc80" in read_log()


def test_the_error_of_a_dead_journal_task_is_logged(read_log, tmp_path):
    pool = pyworkq.ThreadPoolExecutor(1)
    with pool, pyworkq.Journal(tmp_path / "tasks.db", pool, max_attempts=1) as journal:
        journal.register("fail", fail)
        journal.submit("fail").exception(PATIENCE)
    assert "is dead" in read_log()
    assert "\nOSError: no file a\\udc80" in read_log()


def test_a_message_is_escaped_too(read_log):
    logger.warning("100%% of %s", "a\udc80")
    assert read_log() == "100% of a\\udc80\n"
