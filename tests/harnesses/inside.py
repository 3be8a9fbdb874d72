"""The first process of a machine's namespaces: it hides the real machine, serves the model, and runs one command."""

import contextlib
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

from model import Model


def mount(*words):
    subprocess.run(["mount", "--no-mtab", *map(str, words)], check=True)


def hide_machine(folder, home, needed):
    """Covers /etc, with its managed settings, profiles and accounts, and all of the real home that is not needed."""
    stash = folder / "stash"
    stash.mkdir(exist_ok=True)
    mount("--rbind", home, stash)
    mount("-t", "tmpfs", "tmpfs", home)
    for path in map(Path, needed):
        if path.is_relative_to(home):
            path.mkdir(parents=True, exist_ok=True)
            mount("--rbind", stash / path.relative_to(home), path)
    mount("-t", "tmpfs", "tmpfs", stash)
    mount("--bind", folder / "etc", "/etc")


def is_collector_running():
    for process in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if b"collector/entry.py" in process.read_bytes():
                return True
    return False


def main():
    job = json.load(sys.stdin)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    hide_machine(Path(job["folder"]), Path(job["real_home"]), job["needed"])
    model = Model(job["scripts"], job["first_number"])
    threading.Thread(target=model.serve_forever, daemon=True).start()
    # Files, since a pipe would stay open for as long as any process that the command left behind.
    out, errors = (Path(job["folder"], name) for name in ("stdout", "stderr"))
    with out.open("wb") as stdout, errors.open("wb") as stderr:
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        try:
            status = subprocess.call(
                job["command"], cwd=job["cwd"], env=job["environment"], timeout=job["seconds"], **streams
            )
        except subprocess.TimeoutExpired:
            status = "timed out"
    while is_collector_running():  # every other process ends with this one
        time.sleep(0.05)
    ran = {"status": status, "stdout": out.read_text(), "stderr": errors.read_text()}
    json.dump(ran | {"exchanges": model.exchanges, "posts": model.posts}, sys.stdout)


if __name__ == "__main__":
    main()
