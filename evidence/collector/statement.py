"""The APE process statement that `apeportal attest` signs."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from evidence.collector import git
from evidence.collector.citations import Citation, NameAndVersion
from evidence.collector.instructions import instruction_files
from evidence.formats.changes import Change
from evidence.formats.statements import APE, STATEMENT_V1
from evidence.formats.values import Json, sha256, timestamp
from evidence.registries.protocol import Registry, log_path


def cite_change(change: Change, data: bytes, registry: Registry) -> Json:
    digest = sha256(data)
    ids = {"fingerprint": change.fingerprint, "tree": change.tree, "base": change.base, "baseTree": change.base_tree}
    resource = {"uri": registry.address(log_path(digest)), "digest": {"sha256": digest}}
    return resource | {name: value for name, value in ids.items() if value}


# Process types.
DEVELOPMENT = "code-development"
REVIEW = "code-review"
SUPPORT = "support-process"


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
    intents: list[str] = field(default_factory=list)
    summary: str = ""
    # By commit, the agent that it names, where no log is at hand.
    unlogged: dict[str, str] = field(default_factory=dict)

    def commit_resource(self, commit: str) -> Json:
        uri = f"https://{self.repository}/commit/{commit}" if self.repository else f"urn:git:commit:{commit}"
        return {"uri": uri, "digest": {"gitCommit": commit}}


def _log_resource(log: Citation) -> Json:
    return {"uri": log.uri, "digest": {"sha256": log.sha256}}


def _providers(logs: Sequence[Citation], unlogged: Collection[str]) -> list[Json]:
    """`unlogged` are the harnesses that commits name, and whose logs are not at hand."""
    providers = []
    for log in logs:
        if not (log.harnesses or log.agents or log.models) and any(other.harnesses for other in logs):
            continue  # such as a side file
        for harness in log.harnesses or [NameAndVersion("unknown")]:
            provider: Json = {"harness": msgspec.to_builtins(harness)}
            if log.agents:
                provider["agent"] = msgspec.to_builtins(log.agents[0])
            provider["languageModels"] = [
                {"inferenceProvider": model.name} | ({"resolved": model.name} if log.resolved else {})
                for model in log.models
            ]
            if provider not in providers:
                providers.append(provider)
    return providers + [{"harness": {"name": name}} for name in sorted(unlogged)]


def _instructions(bases: Iterable[str], harnesses: Collection[str]) -> list[Json]:
    """The instruction files of these harnesses, in each version that these commits have."""
    found: list[Json] = []
    for base in dict.fromkeys(bases):
        found += [file for file in instruction_files(base, harnesses) if file not in found]
    return found


def _given_context(path: Path) -> Json:
    uri = path.name if path.is_absolute() else path.as_posix()  # an absolute path would name a person's home
    return {"uri": uri, "digest": {"sha256": sha256(path.read_bytes())}}


def process_statement(
    process: Process, commit: git.Commit | None, logs: Sequence[Citation], replaced: Sequence[git.Commit] = ()
) -> Json:
    """The in-toto statement about a commit, which cites the logs. With no commit, the logs are its subject.

    The same inputs give the same statement, so a job that runs again adds nothing that would reopen a review.
    That is why `createdAt` is when the last of those inputs came to be.
    """
    times: list[datetime] = []
    tools: list[NameAndVersion] = []
    for log in logs:
        times += [moment for moment in (log.start, log.end) if moment]
        tools += log.tools
    created = max([*times, commit.committed_at] if commit else times, default=datetime.now(UTC))
    unlogged = set(process.unlogged.values())
    gaps = {
        "partialLogs": [log.sha256 for log in logs if log.partial],
        "unattended": any(log.unattended for log in logs),
        "commitsWithoutLogs": list(process.unlogged),
    }
    custom = process.custom | {name: value for name, value in gaps.items() if value}
    context = [_given_context(path) for path in process.context]
    if commit:
        ids = {earlier.id for earlier in replaced}
        parents = replaced[0].parents if commit.id in ids else commit.parents
        # As they were when the work began, and before its last commit.
        bases = [(parents or [commit.id])[0], *(replaced[-1].parents[:1] if replaced else [])]
        context += _instructions(bases, {harness.name for log in logs for harness in log.harnesses} | unlogged)
        if parents:
            custom["baseCommit"] = process.commit_resource(parents[0])
        if others := [earlier.id for earlier in replaced if earlier.id != commit.id]:
            custom["sourceCommits"] = others
    predicate = {
        "processType": process.type,
        "providers": _providers(logs, unlogged),
        "traceId": process.trace,
        "sessionsLogs": [_log_resource(log) for log in logs] if commit else [],
        "tools": msgspec.to_builtins(list(dict.fromkeys(tools))),
        "contextArtifacts": context,
        "custom": custom,
        "intents": process.intents,
        "processSummary": process.summary,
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
