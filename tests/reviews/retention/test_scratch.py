import subprocess
import sys

import pytest

from apeportal.core.home import scratch_folder
from apeportal.wiring import finish_start_up
from tests.reviews.retention.officers import NAME, mentioning

KILLED_WHILE_WRITING = """
import os, sys
from apeportal.exports.tables import to_xlsx

def rows():
    yield from [[sys.argv[1]]] * 20_000
    os.kill(os.getpid(), 9)

to_xlsx({"people": (["name"], rows())})
"""


@pytest.mark.parametrize("sweeper", ["erasure", "start"])
def test_a_killed_spreadsheet_leaves_no_name_behind(portal, officers, tmp_path, monkeypatch, sweeper):
    (disk := tmp_path / "disk").mkdir()
    for variable in ("APEPORTAL_HOME", "TMPDIR"):
        monkeypatch.setenv(variable, str(disk))
    portal.commit(run := mentioning())

    def is_named():
        return any(NAME.encode() in path.read_bytes() for path in disk.rglob("*") if path.is_file())

    with scratch_folder() as in_use:
        assert subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, NAME]).returncode == -9
        assert is_named()
        officers.erase(run) if sweeper == "erasure" else finish_start_up()
        assert (is_named(), in_use.exists()) == (False, True)
    assert not in_use.exists()
