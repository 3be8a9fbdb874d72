import subprocess

import pytest

from apeportal import cli
from evidence.collector.standalone import keygen
from tests.programs import Installation


def test_a_crash_says_where_and_not_what(monkeypatch, capsys):
    words = "the log's own words"

    def crash(args):
        raise ValueError(words)

    monkeypatch.setattr(keygen, "run", crash)
    assert cli.execute(["keygen", "--json"]) == 2
    output = capsys.readouterr()
    assert "in crash" in output.err and "ValueError" in output.out
    assert words not in output.out + output.err


def test_a_closed_pipe_is_no_error(tmp_path):
    command = Installation(tmp_path).command("hook", "ci", "github")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("APEPORTAL_SYNC_SECONDS", "1m"),
        ("APEPORTAL_URL", "portal.example.com"),
        ("APEPORTAL_LOG_STORE", "logs"),
        ("APEPORTAL_OIDC_ROLES", '{"security": "auditor"}'),
        ("DATABASE_URL", "mysql://me:hunter2@localhost/portal"),
    ],
)
def test_a_bad_setting_is_named(name, value, tmp_path):
    said = Installation(tmp_path, **{name: value}).run("check", status=2).stderr
    assert said.startswith(f"apeportal: {name} must be") and "hunter2" not in said
