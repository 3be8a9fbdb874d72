import json
import os
import subprocess
import sys

from tests.programs import MANAGE


def test_nothing_is_lost_to_one_fault_of_each_kind():
    command = [sys.executable, "-m", "tests.faults", "--faults=9", "--seed=1"]
    if os.geteuid() == 0 and subprocess.run(["unshare", "--mount", "true"]).returncode == 0:
        command = ["unshare", "--mount", *command, "--small-disk"]
    outcome = json.loads(subprocess.run(command, cwd=MANAGE.parent, stdout=subprocess.PIPE, timeout=600).stdout)
    assert outcome["problems"] == []
    assert {"send_costly_log", "send_wide_envelope", "stall_connections"} <= outcome["faults"].keys()
    assert outcome["commits"] > 0
