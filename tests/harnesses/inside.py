"""The first process of a machine's namespaces: it hides the real machine, serves the model, and runs one command."""

import contextlib
import json
import os
import select
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path

from model import Model

# What a terminal says when it is asked where its cursor is, and what it can do.
TERMINAL_ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}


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


def run_headless(job):
    # Files, since a pipe would stay open for as long as any process that the command left behind.
    out, errors = (Path(job["folder"], name) for name in ("stdout", "stderr"))
    with out.open("wb") as stdout, errors.open("wb") as stderr:
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        process = subprocess.Popen(job["command"], cwd=job["cwd"], env=job["environment"], **streams)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(job["seconds"])
    return {"status": process.returncode, "stdout": out.read_text(), "stderr": errors.read_text()}


def run_in_terminal(job, model):
    """Watches the screen until the model has played its scripts, and then presses Ctrl-C until the program ends."""
    terminal, side = os.openpty()
    termios.tcsetwinsize(terminal, (40, 120))
    environment = job["environment"] | {"TERM": "xterm-256color"}
    process = subprocess.Popen(job["command"], cwd=job["cwd"], env=environment, preexec_fn=lambda: os.login_tty(side))
    screen = b""
    deadline, next_press = time.monotonic() + job["seconds"], None
    while process.poll() is None and time.monotonic() < deadline:
        if select.select([terminal], [], [], 0.1)[0]:
            screen += (shown := os.read(terminal, 2**16))
            os.write(terminal, b"".join(answer for question, answer in TERMINAL_ANSWERS.items() if question in shown))
        if next_press is None and model.is_played():
            next_press = time.monotonic() + 2
        if next_press and time.monotonic() > next_press:
            os.write(terminal, b"\x03")
            next_press = time.monotonic() + 0.4
    return {"status": process.returncode, "stdout": screen.decode(errors="replace"), "stderr": ""}


def main():
    job = json.load(sys.stdin)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    hide_machine(Path(job["folder"]), Path(job["real_home"]), job["needed"])
    model = Model(job["scripts"], job["first_number"])
    threading.Thread(target=model.serve_forever, daemon=True).start()
    ran = run_in_terminal(job, model) if job["in_terminal"] else run_headless(job)
    while is_collector_running():  # every other process ends with this one
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)  # as the first process, it inherits those whose parent has ended
        time.sleep(0.02)
    json.dump(ran | {"exchanges": model.exchanges, "posts": model.posts}, sys.stdout)


if __name__ == "__main__":
    main()
