"""A developer's machine for real harnesses: a scratch home and /etc, a clean environment, and only loopback."""

import json
import os
import pwd
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import certifi
import pytest

from tests.harnesses.model import PORT
from tests.programs import MANAGE, program

REAL_HOME = Path(pwd.getpwuid(os.getuid()).pw_dir)
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or REAL_HOME / ".cache") / "apeportal-ci"
# The tests' own install. A harness on the PATH is never run.
INSTALLED = Path(os.environ.get("APEPORTAL_HARNESSES") or CACHE / "harnesses")
MODEL_URL = f"http://127.0.0.1:{PORT}"
NAMESPACES = ("--map-root-user", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child")
AUTHOR = "dev@example.com"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


class Machine:
    """It has a clone, `tree`, of the bare repository `remote`. `etc` is what its programs see as /etc."""

    def __init__(self, folder):
        if not INSTALLED.exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)("Run tests/harnesses/install")
        self.folder, self.home, self.etc = folder, folder / "user", folder / "etc"
        self.tree, self.remote, self.store = self.home / "work" / "shop", folder / "remote.git", folder / "store"
        self.node = Path(program("node")).resolve()
        self.exchanges = []
        write(self.etc / "passwd", f"root:x:0:0::{self.home}:/bin/bash\n")
        write(self.etc / "group", "root:x:0:\n")
        write(self.etc / "hosts", "127.0.0.1 localhost\n")
        shutil.copy("/etc/ld.so.cache", self.etc)
        write(self.etc / "ssl/certs/ca-certificates.crt", Path(certifi.where()).read_text())  # Copilot insists on some
        shutil.copytree("/etc/alternatives", self.etc / "alternatives", symlinks=True)
        write(self.home / ".gitconfig", f"[user]\nname = Dev\nemail = {AUTHOR}\n[init]\ndefaultBranch = main\n")
        write(folder / "bin/apeportal", f'#!/bin/sh\nexec {shlex.join([sys.executable, str(MANAGE)])} "$@"\n')
        (folder / "bin/apeportal").chmod(0o755)
        (folder / "bin/node").symlink_to(self.node)
        (folder / "tmp").mkdir()
        self.environment = {
            "HOME": str(self.home),
            "PATH": f"{folder}/bin:{INSTALLED}/node_modules/.bin:/usr/bin:/bin",
            "TMPDIR": str(folder / "tmp"),
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.tree.mkdir(parents=True)
        self.git("init", "-q", "--bare", self.remote)
        self.git("init", "-q")
        self.git("remote", "add", "origin", self.remote)

    def git(self, *words):
        environment = self.environment | {"GIT_CONFIG_NOSYSTEM": "1"}
        done = subprocess.run(["git", *map(str, words)], cwd=self.tree, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, files, message="Start"):
        for name, content in files.items():
            write(self.tree / name, content)
        self.git("add", "--", *files)
        self.git("commit", "-qm", message)
        return self.git("rev-parse", "HEAD")

    def run(self, *command, scripts=None, cwd=None, status=0, seconds=90, in_terminal=False, **environment):
        """Runs a command beside the scripted model. Returns `stdout`, `stderr`, `exchanges` and other `posts`."""
        job = {
            "command": list(map(str, command)),
            "cwd": str(cwd or self.tree),
            "environment": self.environment | environment,
            "scripts": scripts or {},
            "first_number": len(self.exchanges) + 1,
            "seconds": seconds,
            "in_terminal": in_terminal,
            "folder": str(self.folder),
            "real_home": str(REAL_HOME),
            "needed": list(map(str, [INSTALLED, MANAGE.parent, sys.prefix, sys.base_prefix, self.node.parent])),
        }
        inside = [program("unshare"), *NAMESPACES, sys.executable, Path(__file__).with_name("inside.py")]
        clean = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        done = subprocess.run(inside, input=json.dumps(job), env=clean, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        ran = SimpleNamespace(**json.loads(done.stdout))
        self.exchanges += ran.exchanges
        assert status in (ran.status, None), f"{ran.status}\n{ran.stdout[-3000:]}\n{ran.stderr[-3000:]}"
        return ran
