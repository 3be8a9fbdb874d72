"""A seeded registry of signed sessions, written through the demo's producer."""

import functools
import itertools
import random
import sysconfig
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from reviews.demo.producer import Run, commit_subject, process_statement, provider

TOOLS = [f"mcp:server{number // 8}/tool{number}" for number in range(160)]
COMMON_TOOL, RARE_TOOL = TOOLS[0], TOOLS[-1]
POPULARITY = list(itertools.accumulate(rank**-1.3 for rank in range(1, len(TOOLS) + 1)))
VERSIONS = ("0.9.0", "1.4.2", "1.10.0", "2.1.0")
NEEDLE = "wombat.lantern@example.org"
START = datetime(2026, 2, 1, tzinfo=UTC)
COMMITS_PER_FOLDER = 250


@functools.cache
def source_code() -> str:
    return "".join(path.read_text("latin-1") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))


def commit_id(number: int) -> str:
    return random.Random(f"commit {number}").randbytes(20).hex()


def session(number: int, events: int) -> Run:
    """Turns of five events, each with about 1 KB of text. One session in 250 holds NEEDLE."""
    chance, code = random.Random(number), source_code()

    def text() -> str:
        start = chance.randrange(len(code) - 2000)
        return code[start : start + chance.randint(400, 1600)]

    run = Run(START + timedelta(seconds=10 * number), provider(model=f"vendor/model-{number % 5}"))
    run.log["sessionId"] = chance.randbytes(16).hex()
    for tool in chance.choices(TOOLS, cum_weights=POPULARITY, k=events // 5):
        run.prompt(text()).think(text()).call(tool, {"query": text()}, text()).reply(text())
    return run.reply(f"Write to {NEEDLE}.") if number % 250 == 3 else run


def _write_folder(registry: Path, key: bytes, events: int, commits: range) -> None:
    signer, folder = PrivateKey.from_pem(key), registry / f"{commits.start:08}"
    (folder / "logs").mkdir(parents=True)
    for number in commits:
        runs, commit = [session(2 * number + half, events) for half in (0, 1)], commit_id(number)
        called = sorted({event["tool_name"] for run in runs for event in run.log["timeline"] if "tool_name" in event})
        statement = process_statement(
            commit_subject(commit, f"https://git.example.com/shop/service{number % 40}"),
            runs,
            owner=f"developer{number % 200}@example.com",
            reviewers=["lead@example.com"] if number % 10 else None,
            intents=[f"Change number {number}"],
            tools=[{"name": tool, "version": random.Random(f"{number} {tool}").choice(VERSIONS)} for tool in called],
        )
        (folder / f"{commit}.json").write_bytes(dsse.sign(statement, signer))
        for run in runs:
            (folder / run.path).write_bytes(run.data)


def write(out: Path, sessions: int, events: int) -> None:
    """Writes OUT/registry and OUT/key.pub. A commit has two sessions, and every tenth names no reviewer."""
    key, commits = PrivateKey.generate(), range(sessions // 2)
    parts = [commits[at : at + COMMITS_PER_FOLDER] for at in range(0, len(commits), COMMITS_PER_FOLDER)]
    with ProcessPoolExecutor() as pool:
        list(pool.map(functools.partial(_write_folder, out / "registry", key.pem, events), parts))
    (out / "key.pub").write_text(key.public.pem)
