"""One session that is uploaded again at each of 10 commits, and another at each of 100, with a gate question each."""

import secrets
import time
from typing import Any

from benchmarks.harness import Bench, disk_bytes, timed
from evidence.formats.values import sha256
from evidence.registries.portal import Portal
from evidence.registries.protocol import Credentials, evidence_path, log_path
from reviews.demo.producer import Producer, Run, commit_subject, process_statement
from tests.snapshots import Growing

TURNS_PER_COMMIT = 10
WORDS_PER_TURN = 1000


def _commit(bench: Bench, portal: Portal, producer: Producer, session: Growing) -> None:
    data = session.turns(TURNS_PER_COMMIT)[-1]
    commit = secrets.token_hex(20)
    cited = [{"uri": log_path(sha256(data)), "digest": {"sha256": sha256(data)}}]
    envelope = producer.sign(process_statement(commit_subject(commit), [Run(session.time)], sessionsLogs=cited))
    portal.publish(log_path(sha256(data)), data)
    portal.publish(evidence_path(sha256(envelope)), envelope)
    bench.api.get(f"gate/{commit}/")


def _session(bench: Bench, producer: Producer, commits: int) -> dict[str, Any]:
    portal = Portal(bench.url, Credentials("", bench.token))
    sent: list[int] = []
    portal.http.client.event_hooks["request"].append(lambda request: sent.append(len(request.content)))
    session = Growing(secrets.randbits(64), days_ago=1, words=WORDS_PER_TURN)
    since = session.time
    before = disk_bytes(bench.folder / "home/logs")
    began = time.perf_counter()
    for _ in range(commits):
        _commit(bench, portal, producer, session)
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
