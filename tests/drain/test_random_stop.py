"""SIGTERM at a seeded moment. tests/ecosystem does the same under uvicorn and gunicorn."""

import signal
import subprocess
import sys

import pytest

from ..support import PATIENCE, needs_posix_signals
from .random_stop import check_account, seeds, terminate_at_random, write_program

pytestmark = pytest.mark.slow


@needs_posix_signals
@pytest.mark.parametrize("seed", seeds(in_ci=5))
@pytest.mark.parametrize("host", ["script", "asyncio_run"])
def test_every_task_runs_or_is_handed_over_once(host, seed, tmp_path):
    write_program(tmp_path, seed)
    command = [sys.executable, "stopped.py", host]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            terminate_at_random(process, seed)
            assert process.wait(PATIENCE) in (0, -signal.SIGTERM)
        finally:
            process.kill()
    check_account(tmp_path)
