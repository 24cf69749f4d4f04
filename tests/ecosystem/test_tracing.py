import os
from pathlib import Path

import pytest

from ..support import run_python

PROGRAM = Path(__file__).with_name("traced_program.py").read_text()


@pytest.mark.parametrize(
    "steps", ["patch import", "import patch", "patch install", "install patch"]
)
@pytest.mark.parametrize("tracer", ["opentelemetry", "sentry", "ddtrace"])
def test_each_task_has_its_own_users_context_and_bounds_hold(tracer, steps, store):
    # The program makes no span. Should ddtrace report anything, it goes to the test's own server.
    quiet_ddtrace = {
        "DD_TRACE_AGENT_URL": store.url,
        "DD_DOGSTATSD_URL": store.url.replace("http", "udp"),
        "DD_CRASHTRACKING_ENABLED": "false",
        "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "false",
        "DD_REMOTE_CONFIGURATION_ENABLED": "false",
    }
    run_python(PROGRAM, tracer, *steps.split(), env=os.environ | quiet_ddtrace)
