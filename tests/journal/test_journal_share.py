"""A journal whose Windows path names a server, as that of a mapped drive does."""

import sys
from contextlib import closing
from pathlib import PureWindowsPath

import pytest

from pyworkq._journal import layout


@pytest.mark.skipif(sys.platform == "win32", reason="it would need a server")
@pytest.mark.filterwarnings("ignore:pathlib.PurePath.as_uri:DeprecationWarning")
def test_a_path_with_a_server_reaches_the_system_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "Path", PureWindowsPath)
    path = tmp_path / "a #1?.db"
    # To Windows, //tmp is a server. Here it is a folder.
    with closing(layout.connect(f"/{path}", "mode=rwc")) as db:
        db.executescript(layout.CREATE)
    assert path.stat().st_size > 0
