"""The APE process statement that `apeportal attest` signs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec

from apeportal.errors import Invalid
from evidence.collector import git
from evidence.collector.harnesses import HARNESSES
from evidence.findings.names import LONGEST_NAME, as_name
from evidence.formats.changes import Change
from evidence.formats.components import Kind, Use
from evidence.formats.json_records import refuse_oversize
from evidence.formats.logs.events import ParsedLog
from evidence.formats.logs.readers import read_log
from evidence.formats.statements import APE, STATEMENT_V1
from evidence.formats.values import Json, sha256, timestamp
from evidence.registries.protocol import Registry, log_path

Name = Annotated[str, msgspec.Meta(max_length=LONGEST_NAME)]
Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class NameAndVersion(msgspec.Struct, frozen=True, omit_defaults=True):
    name: Name
    version: Name = ""


class Citation(msgspec.Struct, frozen=True):
    sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    uri: Annotated[str, msgspec.Meta(max_length=2000)]
    harnesses: tuple[NameAndVersion, ...]
    agents: tuple[NameAndVersion, ...]
    models: tuple[NameAndVersion, ...]
    tools: tuple[NameAndVersion, ...]
    start: Moment | None
    end: Moment | None

    def __post_init__(self) -> None:
        # A note comes from a laptop. Once signed, a place that holds another file would get that file erased.
        if self.sha256 not in self.uri:
            raise ValueError("A log's place must be named by its digest")


def _components_used(parsed: ParsedLog, kind: Kind) -> tuple[NameAndVersion, ...]:
    found = []
    for component in parsed.components:
        if component.kind == kind and component.use != Use.CONNECTED and (name := as_name(component.name)):
            found.append(NameAndVersion(name, as_name(component.version)))
    return tuple(dict.fromkeys(found))


def cite(data: bytes, registry: Registry) -> Citation:
    """Describes a log as it will be once it is published to that registry."""
    if not data.strip():
        raise Invalid("A log is empty.")
    refuse_oversize(len(data), "A log")
    parsed = read_log(data)
    digest = sha256(data)
    start, end = parsed.period
    return Citation(
        sha256=digest,
        uri=registry.address(log_path(digest)),
        harnesses=_components_used(parsed, Kind.HARNESS),
        agents=_components_used(parsed, Kind.AGENT),
        models=_components_used(parsed, Kind.MODEL),
        tools=_components_used(parsed, Kind.TOOL),
        start=start,
        end=end,
    )


def cite_change(change: Change, data: bytes, registry: Registry) -> Json:
    digest = sha256(data)
    ids = {"fingerprint": change.fingerprint, "tree": change.tree, "base": change.base, "baseTree": change.base_tree}
    resource = {"uri": registry.address(log_path(digest)), "digest": {"sha256": digest}}
    return resource | {name: value for name, value in ids.items() if value}


# Process types.
DEVELOPMENT = "code-development"
REVIEW = "code-review"
SUPPORT = "support-process"
NO_AGENT = "no-agent-session"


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


def _log_resource(log: Citation) -> Json:
    return {"uri": log.uri, "digest": {"sha256": log.sha256}}


def _providers(logs: Sequence[Citation]) -> list[Json]:
    providers = []
    for log in logs:
        for harness in log.harnesses or [NameAndVersion("unknown")]:
            provider: Json = {"harness": msgspec.to_builtins(harness)}
            if log.agents:
                provider["agent"] = msgspec.to_builtins(log.agents[0])
            provider["languageModels"] = [{"inferenceProvider": model.name} for model in log.models]
            if provider not in providers:
                providers.append(provider)
    return providers


def _instructions(base: str, logs: Sequence[Citation]) -> list[Json]:
    """The instruction files of these harnesses, as they were when the work began."""
    used: set[str] = set()
    for log in logs:
        used.update(harness.name for harness in log.harnesses)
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
    custom = dict(process.custom)
    context = [_given_context(path) for path in process.context]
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
        "tools": msgspec.to_builtins(list(dict.fromkeys(tools))),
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
