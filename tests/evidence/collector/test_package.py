"""The small distribution: built from packages/collector, installed alone, and run."""

import json
import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from apeportal import __version__, cli
from tests.log_samples import SAMPLES, claude_row, lines, tool_result, tool_use
from tests.made_up_tokens import COMMON, made_up

ROOT = Path(__file__).parents[3]
PROJECT = tomllib.loads((ROOT / "packages/collector/pyproject.toml").read_text())["project"]
LARGEST = 40 * 10**6
# Each with the tags that pip accepts there, its system and processor, and a Python.
PLATFORMS = {
    "Linux on Arm": ("manylinux_2_28_aarch64 manylinux2014_aarch64", "linux", "aarch64", "3.14"),
    "Alpine": ("musllinux_1_2_x86_64 musllinux_1_1_x86_64", "linux", "x86_64", "3.12"),
    "Alpine on Arm": ("musllinux_1_2_aarch64 musllinux_1_1_aarch64", "linux", "aarch64", "3.14"),
    "macOS 13": ("macosx_13_0_arm64", "darwin", "arm64", "3.13"),
    "macOS 13 on Intel": ("macosx_13_0_x86_64", "darwin", "x86_64", "3.11"),
}


def outside_the_source():
    return {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "DJANGO"))}


def pip(*words):
    command = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *map(str, words)]
    done = subprocess.run(command, env=outside_the_source(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--no-deps", "--wheel-dir", folder, ROOT / "packages/collector")
    return next(folder.iterdir())


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("collector")
    venv.create(folder, symlinks=True)
    pip("--python", folder / "bin/python", "install", "--only-binary=:all:", wheel)
    return folder


@pytest.fixture
def collector(installed, laptop):
    laptop.git("init", "-q", "--bare", remote := laptop.folder / "remote")
    laptop.git("remote", "set-url", "origin", remote)  # doctor contacts it

    def run(*words, status=0, **environment):
        command = [installed / "bin/apeportal", *map(str, words), "--json"]
        done = subprocess.run(command, env=outside_the_source() | environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    return run


def test_it_is_small_and_installs_only_what_it_pins(installed):
    [packages] = installed.glob("lib/python*/site-packages")
    assert sum(path.stat().st_size for path in packages.rglob("*") if path.is_file()) <= LARGEST
    found = {canonicalize_name(path.name.partition("-")[0]) for path in packages.glob("*.dist-info")}
    pinned = {canonicalize_name(Requirement(line).name) for line in PROJECT["dependencies"]}
    assert found - pinned == {"apeportal-collector"}
    assert "django" not in found


def test_its_pins_are_those_that_the_tests_run_on():
    def pins(lines):
        return {(canonicalize_name(one.name), str(one.specifier)) for one in map(Requirement, lines)}

    extras = PROJECT["optional-dependencies"]
    wanted = pins([*PROJECT["dependencies"], *extras["s3"], *extras["keyless"]])
    assert wanted - pins((ROOT / "constraints.txt").read_text().splitlines()) == set()


@pytest.mark.parametrize("name", PLATFORMS)
def test_pip_finds_wheels_for(name, tmp_path):
    tags, system, machine, python = PLATFORMS[name]
    # pip would judge the markers by this machine.
    there = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    wanted = [one for one in map(Requirement, PROJECT["dependencies"]) if not one.marker or one.marker.evaluate(there)]
    options = ["--only-binary=:all:", f"--python-version={python}", *(f"--platform={tag}" for tag in tags.split())]
    pip("download", *options, "--dest", tmp_path, *(f"{one.name}{one.specifier}" for one in wanted))
    assert len(list(tmp_path.glob("*.whl"))) == len({one.name for one in wanted})


def test_every_module_of_its_own_packages_can_be_imported(installed):
    paths = [path for package in ("collector", "offline") for path in (ROOT / "evidence" / package).rglob("*.py")]
    modules = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths]
    modules += [f"evidence.registries.{name}" for name in ("artifactory", "oci", "portal")]
    subprocess.run([installed / "bin/python", "-I", "-c", f"import {', '.join(modules)}"], check=True)


def test_it_goes_from_a_hook_to_the_gate(collector, laptop, portal, server):
    token = {"APEPORTAL_TOKEN": portal.token("collector")}
    collector("keygen", key := laptop.home / "ci")
    portal.command("trust", "add", f"{key}.pub", "--name", "small")
    collector("hook", "install", "claude", "--to", laptop.store, "--mask-secrets")
    secrets = [made_up(shape) for shape in COMMON.values()]
    event = {"session_id": "s1", "cwd": str(laptop.tree)}
    laptop.fire("claude-code", event | {"hook_event_name": "UserPromptSubmit", "prompt": " ".join(secrets)})
    write = {"tool_name": "Write", "tool_input": {"file_path": "vat.py", "content": "x = 1"}}
    laptop.fire("claude-code", event | {"hook_event_name": "PreToolUse"} | write)
    commit = laptop.commit({"vat.py": "x = 1"})
    collector("hook", "send")
    uploaded = b"".join(laptop.uploaded().values())
    assert b"vat.py" in uploaded
    assert [secret for secret in secrets if secret.encode() in uploaded] == []

    signed = collector("attest", "--key", f"{key}.pem", "--to", laptop.store)["evidence"]
    assert collector("verify", next(laptop.store.rglob(f"{signed}.json")), "--key", f"{key}.pub")["verified"]
    assert collector("gate", commit, "--url", server, status=1, **token)["verdict"] == "block"
    portal.command("import", laptop.store)
    assert collector("gate", commit, "--url", server, status=3, **token)["verdict"] == "escalate"
    assert "apeportal attest" in collector("hook", "ci", "github")["job"]
    assert collector("doctor")["links"][0]["state"] == "ok"


def test_it_inspects_a_log_as_the_portal_does(collector, laptop):
    shown = f"Card 4111 1111 1111 1111, phone +44 20 7946 0958, {made_up(COMMON['GitHub'])}"
    rows = [
        *SAMPLES["claude-code"],
        claude_row("assistant", tool_use("Read", "c2", file_path="orders.csv"), "5"),
        claude_row("user", tool_result(shown, "c2"), "6"),
        claude_row("assistant", tool_use("mcp__mail__send_email", "c3", to="x@mail.example", body=shown), "7"),
    ]
    (log := laptop.home / "session.jsonl").write_bytes(lines(*rows))
    described = collector("inspect", log)
    assert described == laptop.run("inspect", log)
    assert {finding["rule"] for finding in described["findings"]} >= {"sent-credentials", "sent-personal-data"}


def test_it_lists_its_commands_and_says_what_it_lacks(collector, installed, laptop):
    def printed(*words):
        return subprocess.check_output([installed / "bin/apeportal", *words], env=outside_the_source(), text=True)

    listed = {line.split()[0] for line in printed("--help").partition("Commands:\n")[2].splitlines()}
    assert listed == set(cli.COLLECTOR_COMMANDS) >= {"attest", "doctor", "gate", "hook", "inspect", "keygen", "verify"}
    assert printed("--version") == f"apeportal {__version__}\n"
    for words in (["up"], ["import", "."], ["migrate"]):
        assert "where the whole portal is installed" in collector(*words, status=2)["error"]
    assert "--url" in collector("gate", "0" * 40, status=2)["error"]
    bucket = "s3://evidence?endpoint=http://127.0.0.1:9"
    assert "apeportal-collector[s3]" in collector("hook", "install", "claude", "--to", bucket, status=2)["error"]
