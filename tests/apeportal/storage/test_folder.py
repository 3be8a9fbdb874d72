import ctypes
import errno
import os

import pytest

from apeportal.storage import store
from evidence.records.models import Log
from tests.portal import a_run


def test_an_import_flushes_only_the_store_and_fails_if_that_does(portal, monkeypatch, settings):
    source = portal.registry({run.path: run.data for run in (a_run(days_ago=days) for days in range(20))})
    monkeypatch.setattr(os, "sync", lambda: pytest.fail("Every file system was flushed."))
    flushed = []

    def failing_syncfs(descriptor):
        flushed.append(os.fstat(descriptor).st_ino)
        ctypes.set_errno(errno.EIO)
        return -1

    with monkeypatch.context() as patch:
        patch.setattr(store, "syncfs", failing_syncfs)
        assert "Input/output error" in portal.command("import", source, status=2)["error"]
    assert flushed == [(settings.HOME / "logs").stat().st_ino]
    assert not Log.objects.exists()
    assert portal.command("import", source)["logs"]["new"] == 20
