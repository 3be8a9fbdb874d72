import os
import subprocess
import sys
from pathlib import Path

from apeportal.workspaces.actors import Role
from tests.furnished import furnish
from tests.openapi import untyped_answers

HOOKS = "import schemathesis; schemathesis.serializer.alias('application/jsonl', 'application/octet-stream')"


def test_every_answer_is_typed():
    assert list(untyped_answers()) == []


def test_no_generated_call_gets_a_server_error_or_an_answer_of_another_type(portal, server, tmp_path):
    furnish(portal)
    token = portal.token("everything", *Role.values)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server}/api/v1/schema/"]
    options = [
        "--checks=not_a_server_error,response_schema_conformance",
        "--phases=fuzzing",
        "--max-examples=12",
        "--seed=1",
    ]
    # These calls make the portal contact an address that the caller gives.
    outward = "--exclude-path-regex=registries|replay|adapters|feeds|evaluator"
    (tmp_path / "hooks.py").write_text(HOOKS)
    done = subprocess.run(
        [*command, *options, outward, "--suppress-health-check=all", f"--header=Authorization: Bearer {token}"],
        cwd=tmp_path, env=os.environ | {"SCHEMATHESIS_HOOKS": "hooks"}, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == 0, done.stdout
