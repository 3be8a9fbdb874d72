import os
import signal
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest

from apeportal.local import postgres
from tests.portal import a_run
from tests.programs import Installation, eventually, is_healthy


def processes_of(home):
    lines = subprocess.check_output(["ps", "axeww", "-o", "pid,command"], text=True).splitlines()
    return [line for line in lines if str(home) in line]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("up") / ("a long name " * 9) / "home"


def test_up_serves_tells_commands_its_address_syncs_and_stops_everything(
    home, tmp_path, tmp_path_factory, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))
    for name in ("celery", "granian", "evidence"):
        Path(f"{name}.py").write_text("raise SystemExit('An agent wrote this, in the current folder.')")
    apeportal, run = Installation(home, APEPORTAL_SYNC_SECONDS="1"), a_run()
    with apeportal.up() as up:
        assert list(up.passwords) == ["admin"]
        assert httpx.get(f"{up.url}/static/portal.css", timeout=60).status_code == 200
        shown = "from django.conf import settings; print(settings.PUBLIC_URL)"
        assert apeportal.run("shell", "-v0", "-c", shown).stdout.strip() == up.url
        token = apeportal.json("token", "add", "admin")["token"]
        apeportal.run("registry", "add", "main", tmp_path)
        (tmp_path / "log.json").write_bytes(run.data)
        log, headers = f"{up.url}/api/v1/logs/{run.digest}/", {"Authorization": f"Bearer {token}"}
        eventually(lambda: httpx.get(log, headers=headers, timeout=60).content == run.data)
    assert (up.returncode, capfd.readouterr().err) == (0, "")
    eventually(lambda: not processes_of(home))
    assert [stat.S_IMODE(folder.stat().st_mode) for folder in (home, home.parents[1])] == [0o700, 0o700]
    assert [path.name for path in home.iterdir() if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_up_starts_again_whatever_dies(home, capfd):
    with Installation(home).up() as up:
        assert up.passwords == {}

        def children():
            return set(map(int, subprocess.run(["pgrep", "-P", str(up.pid)], capture_output=True).stdout.split()))

        killed = children()
        for child in killed:
            os.kill(child, signal.SIGKILL)
        database = int((home / "postgres" / "postmaster.pid").read_text().split()[0])
        os.kill(database, signal.SIGQUIT)
        eventually(lambda: len(children() - killed) >= 3 and is_healthy(up.url))
    assert up.returncode == 0
    said = capfd.readouterr().err
    for name in ("web server", "worker for prompt work", "worker for long work", "database"):
        assert f"The {name} stopped unexpectedly" in said
    eventually(lambda: not processes_of(home))


def test_a_busy_database_is_running_and_a_dead_one_is_not(monkeypatch):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        monkeypatch.setattr(postgres, "socket_folder", lambda: Path(folder))
        server.bind(f"{folder}/.s.PGSQL.5432")
        assert not postgres.is_running()
        server.listen()
        assert postgres.is_running()


def test_an_interrupted_first_start_leaves_nothing_in_the_way(tmp_path, monkeypatch):
    """In a container, the next start has the same process id."""

    def interrupted(name, data, *arguments):
        (data / "PG_VERSION").write_text("18")
        raise KeyboardInterrupt

    monkeypatch.setenv("APEPORTAL_HOME", str(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(postgres, "_run", interrupted)
        postgres.ensure_running()
    postgres.ensure_running()
    try:
        assert postgres.is_running()
    finally:
        postgres._run("pg_ctl", postgres.data_folder(), "stop")
    assert [path.name for path in tmp_path.iterdir()] == ["postgres"]


def test_a_data_folder_that_cannot_be_made_is_named(tmp_path):
    (file := tmp_path / "file").touch()
    refused = Installation(file / "home").run("migrate", status=2).stderr
    assert str(file) in refused and "Traceback" not in refused


def test_up_says_when_the_port_is_taken(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is taken" in Installation(home).run("up", "--port", port, status=2).stderr
