"""Listing processes where there is no /proc."""

import subprocess

from pyworkq._command import processes


def test_nobody_has_the_same_id_from_macos_ps_as_from_geteuid(monkeypatch):
    listing = b"  300     1   501\n  301   300    -2\n"
    monkeypatch.setattr(subprocess, "check_output", lambda command: listing)
    assert [process.uid for process in processes._from_ps()] == [501, 4294967294]
