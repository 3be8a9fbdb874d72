import json
import os
import pty
import select
import subprocess
import sys

import pytest

from apeportal import cli
from evidence.formats.keys import PrivateKey
from tests.programs import Installation


def test_a_crash_says_where_and_not_what(monkeypatch, capsys):
    words = "the log's own words"

    def crash():
        raise ValueError(words)

    monkeypatch.setattr(PrivateKey, "generate", crash)
    assert cli.execute(["keygen", "--json"]) == 2
    output = capsys.readouterr()
    assert "in crash" in output.err and "ValueError" in output.out
    assert words not in output.out + output.err


@pytest.mark.parametrize(
    "line",
    [
        "nothing-of-the-kind",
        "trust",
        "trust list --unknown",
        "trust change ci --repository example.com/shop --any-repository",
        "gate",
        "gate abc --range main..HEAD",
        "gate abc --repository --input",
        "gate abc --repository --url=http://localhost",
        "hold add --from 2026-01-01 --reason",
        "impact --tool Bash --model opus",
        "forge add github github.com/shop",
        "hold add --reason audit --from yesterday",
        "hook install notepad",
        "verify chain --key key --resource tokens",
    ],
)
def test_a_usage_error_has_status_2_and_one_json_document(portal, line, capsys):
    assert cli.execute([*line.split(), "--json"]) == 2
    output = capsys.readouterr()
    assert json.loads(output.out)["error"]
    assert "Usage: apeportal" in output.err


@pytest.mark.parametrize("position", range(3))
def test_the_global_options_may_stand_before_or_after_any_subcommand(portal, position, capsys):
    words = ["hold", "list"]
    for workspace, status, key in (("default", 0, "holds"), ("absent", 2, "error"), ("", 2, "error")):
        assert cli.execute([*words[:position], "--workspace", workspace, "--json", *words[position:]]) == status
        assert list(json.loads(capsys.readouterr().out)) == [key]


def test_a_terminal_does_not_show_the_password():
    terminal, device = pty.openpty()
    command = [sys.executable, "-c", "from apeportal.commandline import read_password; print(read_password())"]
    with (
        os.fdopen(terminal, "r+b", buffering=0) as screen,
        subprocess.Popen(
            command, stdin=device, stdout=subprocess.PIPE, stderr=device, start_new_session=True
        ) as process,
    ):
        os.close(device)
        prompted = select.select([screen], [], [], 30)[0] and screen.read(100)
        screen.write(b"open sesame\n")
        assert process.stdout.read() == b"open sesame\n"
        assert b"sesame" not in screen.read(100)
    assert prompted == b"Password: "


def test_the_commands_that_need_no_database_start_without_django():
    names = ["attest", "calibrate", "doctor", "gate", "hook", "inspect", "keygen", "up", "verify"]
    code = f"""
import sys
from apeportal import cli
assert not any(cli.execute(words) for words in [["--help"], ["--version"], *([name, "-h"] for name in {names})])
assert "django" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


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
