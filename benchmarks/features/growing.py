"""One session that is uploaded again at each of 10 commits, and another at each of 100, with a gate question each."""

import secrets
import time
from typing import Any, NamedTuple

from benchmarks.harness import Bench, disk_bytes, timed
from evidence.formats.values import sha256
from evidence.registries.portal import Portal
from evidence.registries.protocol import Credentials, evidence_path, log_path
from reviews.demo.producer import Producer, Run, commit_subject, process_statement
from tests.snapshots import Growing

TURNS_PER_COMMIT = 10
WORDS_PER_TURN = 1000


class Commit(NamedTuple):
    id: str
    # Of the session's snapshot.
    length: int
    path: str
    envelope: bytes


def _commit(producer: Producer, session: Growing) -> Commit:
    data = session.turns(TURNS_PER_COMMIT)[-1]
    commit = secrets.token_hex(20)
    path = log_path(digest := sha256(data))
    cited = [{"uri": path, "digest": {"sha256": digest}}]
    envelope = producer.sign(process_statement(commit_subject(commit), [Run(session.time)], sessionsLogs=cited))
    return Commit(commit, len(data), path, envelope)


def _session(bench: Bench, producer: Producer, commits: int) -> dict[str, Any]:
    portal = Portal(bench.url, Credentials("", bench.token))
    sent: list[int] = []
    portal.http.client.event_hooks["request"].append(lambda request: sent.append(len(request.content)))
    session = Growing(secrets.randbits(64), days_ago=1, words=WORDS_PER_TURN)
    since = session.time
    made = [_commit(producer, session) for _ in range(commits)]
    before = disk_bytes(bench.folder / "home/logs")
    began = time.perf_counter()
    for commit in made:
        portal.publish(commit.path, session.data[: commit.length])
        portal.publish(evidence_path(sha256(commit.envelope)), commit.envelope)
        bench.api.get(f"gate/{commit.id}/")
    seconds = time.perf_counter() - began
    filters = {"from": since.isoformat()}
    return {
        "session_kb": len(session.data) // 1000,
        "sent_kb": sum(sent) // 1000,
        "stored_kb": (disk_bytes(bench.folder / "home/logs") - before) // 1000,
        "seconds": round(seconds, 2),
        "text search": timed(lambda: bench.job("text-searches/", text="rounding", filters=filters), 3),
    }


def measure(bench: Bench) -> dict[str, Any]:
    producer = Producer()
    (key := bench.folder / "growing.pub").write_text(producer.key.public.pem)
    bench.apeportal.run("trust", "add", key, f"--name=growing-{secrets.token_hex(4)}")
    _session(bench, producer, 1)  # starts the helper processes
    return {f"{commits} commits": _session(bench, producer, commits) for commits in (10, 100)}
