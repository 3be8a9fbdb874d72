"""Gathering a commit's logs, uploading them, and signing the process statement that cites them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from apeportal.commandline import warn
from apeportal.errors import Invalid, Unavailable
from evidence.collector import bindings, git
from evidence.collector import bindings as entire
from evidence.collector.attribution import agent_named, sessions_behind
from evidence.collector.citations import Cited, Named, cite
from evidence.collector.harnesses import HARNESSES
from evidence.collector.outbox import Outbox, deliver
from evidence.collector.sessions import mask_log, whole_rows
from evidence.collector.state import State
from evidence.formats.logs import gemini
from evidence.formats.logs.readers import UNKNOWN_FORMAT, read_log
from evidence.formats.statements import APE, STATEMENT_V1
from evidence.formats.values import Json, sha256, timestamp
from evidence.registries.protocol import LOGS, Registry


def _subagents(path: Path, parent: str) -> Iterator[bytes]:
    """Claude Code writes them beside the parent's file or in a folder named like it, and Gemini CLI under its id."""
    nearby = [*path.parent.glob("agent-*.jsonl"), *(path.with_suffix("") / "subagents").rglob("agent-*.jsonl")]
    for child in sorted(nearby):
        if parent.encode(errors="replace") in (data := child.read_bytes()) and read_log(data).parent_id == parent:
            yield data
    for child in sorted(child for child in path.parent.glob("*/*.json*") if child.parent.name == parent):
        if gemini.parent_in_path(read_log(data := child.read_bytes()), child.absolute().as_posix()):
            yield data


def with_subagents(paths: Iterable[Path]) -> Iterator[bytes]:
    for path in paths:
        session = read_log(data := path.read_bytes())
        if not data.strip():
            raise Invalid(f"{path} is empty.")
        if session.format == UNKNOWN_FORMAT:
            warn(f"{path} is in no known format. It is cited, and a reviewer will be asked to read it.")
        yield data
        if session.session_id:
            yield from _subagents(path, session.session_id)


class Attester:
    def __init__(self, state: State, registry: Registry, *, masks: bool) -> None:
        self.state, self.registry, self.outbox = state, registry, Outbox(state)
        self.allowed = state.allowing(Path.cwd())
        self.masks = masks or bool(self.allowed and self.allowed.masks)
        # Set once the registry has failed to answer. From then on everything is queued, in order.
        self.outage = ""

    def send_queued(self, *, named: bool) -> None:
        for problem in self.outbox.send(self.registry.url, named=named):
            warn(problem)

    def upload(self, group: str, data: bytes) -> None:
        try:
            if not self.outage and not deliver(self.registry, group, data):
                warn(f"Log {sha256(data)} was erased, and the portal does not take it again.")
        except Unavailable as outage:
            self.outage = str(outage)
        if self.outage:
            self.outbox.put(self.registry.url, group, data)

    def upload_logs(self, logs: Iterable[bytes]) -> list[Cited]:
        cited = []
        for data in logs:
            data = mask_log(data) if self.masks else data
            cited.append(cite(data, self.registry))
            self.upload(LOGS, data)
        return cited

    def recorded(self, commit: git.Commit) -> list[Path]:
        return sessions_behind(self.allowed, commit) if self.allowed else []

    def logs_of(self, commit: git.Commit, bound: Sequence[Cited], *, from_entire: bool) -> list[Cited]:
        """Those bound to it, or else the recorded sessions that had a hand in it; and Entire's if asked."""
        found = [] if bound else [whole_rows(path) for path in self.recorded(commit)]
        return [*bound, *self.upload_logs([*found, *(entire.transcripts_of(commit) if from_entire else [])])]

    def refuse_if_agent(self, commit: git.Commit) -> None:
        if bindings.bound_logs([commit])[commit.id] or self.recorded(commit):
            raise Invalid(f"A session was recorded for commit {commit.id[:10]}. Attest it without --no-agent.")
        refuse_if_named(commit)


def refuse_if_named(commit: git.Commit) -> None:
    if line := agent_named(commit):
        raise Invalid(
            f"Commit {commit.id[:10]} names an agent ({line}), and no session is bound to it. "
            "Give its log, or run `apeportal doctor` where it was made."
        )


DEVELOPMENT, REVIEW, SUPPORT, NO_AGENT = "code-development", "code-review", "support-process", "no-agent-session"


@dataclass
class Process:
    """What the person or the job that attests says, as opposed to what the logs and the commit show."""

    type: str
    result: str
    owner: str
    reviewers: list[str]
    repository: str
    trace: str = ""
    context: list[Path] = field(default_factory=list)
    custom: Json = field(default_factory=dict)

    def commit_resource(self, commit: str) -> Json:
        uri = f"https://{self.repository}/commit/{commit}" if self.repository else f"urn:git:commit:{commit}"
        return {"uri": uri, "digest": {"gitCommit": commit}}


def _log_resource(log: Cited) -> Json:
    return {"uri": log.uri, "digest": {"sha256": log.sha256}}


def _providers(logs: Sequence[Cited]) -> list[Json]:
    providers = []
    for log in logs:
        for harness in log.harnesses or [Named("unknown")]:
            provider: Json = {"harness": msgspec.to_builtins(harness)}
            if log.agents:
                provider["agent"] = msgspec.to_builtins(log.agents[0])
            provider["languageModels"] = [{"inferenceProvider": model.name} for model in log.models]
            if provider not in providers:
                providers.append(provider)
    return providers


def _instructions(base: str, logs: Sequence[Cited]) -> list[Json]:
    """The instruction files of these harnesses, as they were when the work began."""
    used = {harness.name for log in logs for harness in log.harnesses}
    patterns = [harness.instructions for name, harness in HARNESSES.items() if name in used]
    paths = git.names("ls-tree", "-r", "-z", "--full-tree", "--name-only", base) if patterns else []
    return [
        {"uri": path, "tags": ["instructions"], "digest": {"sha256": sha256(git.git_bytes("show", f"{base}:{path}"))}}
        for path in paths
        if any(re.fullmatch(pattern, path) for pattern in patterns)
    ]


def _given_context(path: Path) -> Json:
    uri = path.name if path.is_absolute() else path.as_posix()  # an absolute path would name a person's home
    return {"uri": uri, "digest": {"sha256": sha256(path.read_bytes())}}


def process_statement(
    process: Process, commit: git.Commit | None, logs: Sequence[Cited], replaced: Sequence[git.Commit] = ()
) -> Json:
    """The same inputs give the same statement, so a job that runs again adds nothing that would reopen a review.

    That is why `createdAt` is when the last of those inputs came to be. With no commit, the logs are the subject.
    """
    times = [moment for log in logs for moment in (log.start, log.end) if moment]
    created = max([*times, *([commit.committed_at] if commit else [])], default=datetime.now(UTC))
    custom, context = dict(process.custom), [_given_context(path) for path in process.context]
    if commit:
        ids = {earlier.id for earlier in replaced}
        parents = replaced[0].parents if commit.id in ids else commit.parents
        context += _instructions(parents[0] if parents else commit.id, logs)
        if parents:
            custom["baseCommit"] = process.commit_resource(parents[0])
        if others := [earlier.id for earlier in replaced if earlier.id != commit.id]:
            custom["sourceCommits"] = others
    predicate = {
        "processType": process.type,
        "providers": _providers(logs),
        "traceId": process.trace,
        "sessionsLogs": [_log_resource(log) for log in logs] if commit else [],
        "tools": msgspec.to_builtins(list(dict.fromkeys(tool for log in logs for tool in log.tools))),
        "contextArtifacts": context,
        "custom": custom,
        "result": process.result,
        "owner": process.owner or (commit.email if commit else ""),
        "reviewers": process.reviewers,
        "startTimestamp": timestamp(min(times, default=created)),
        "endTimestamp": timestamp(max(times, default=created)),
    }
    subjects = [process.commit_resource(commit.id)] if commit else [_log_resource(log) for log in logs]
    return {
        "_type": STATEMENT_V1,
        "subject": [{"name": subject["uri"]} | subject for subject in subjects],  # in-toto's tools need a name
        "predicateType": APE,
        "predicate": {name: value for name, value in predicate.items() if value},
        "createdAt": timestamp(created),
        "createdBy": "apeportal attest",
    }
