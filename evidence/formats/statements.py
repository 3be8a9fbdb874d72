"""In-toto statements, and what APE's predicates claim. A departure from the spec is a note, never an error."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from typing import Any

from apeportal.errors import Invalid
from evidence.formats import releases
from evidence.formats.addresses import COMMIT_ALGORITHMS, HEX_LENGTHS, is_digest, read_digest, repository_name
from evidence.formats.components import Component, Kind, provider_components, tool_components
from evidence.formats.dsse import IN_TOTO_TYPES
from evidence.formats.json_records import read_records
from evidence.formats.values import Json, items, mapping, mappings, moment, text, timestamp

STATEMENT_V1 = "https://in-toto.io/Statement/v1"
STATEMENT_TYPES = (STATEMENT_V1, "https://in-toto.io/Statement/v0.1")
APE = "https://jfrog.com/evidence/agentic-process/v0.1"


PORTAL_PREFIX = "urn:apeportal:predicate:"


def portal_predicate(name: str, version: int = 1) -> str:
    return f"{PORTAL_PREFIX}{name}:v{version}"


SIGN_OFF = portal_predicate("sign-off")
EXCEPTION = portal_predicate("exception")
DELETION = portal_predicate("deletion")
HISTORY = portal_predicate("history")
DEPLOYMENT = portal_predicate("deployment")
GITHUB_RELEASES = ("https://in-toto.io/attestation/release/v0.1", "https://in-toto.io/attestation/release/v0.2")
# What ties an artifact to a commit.
PROVENANCE_TYPES = (*(f"https://slsa.dev/provenance/{version}" for version in ("v0.1", "v0.2", "v1")), *GITHUB_RELEASES)


class EvidenceKind(StrEnum):
    PROCESS = "process"
    ALIGNMENT = "alignment"
    SIGN_OFF = "sign-off"
    DELETION = "deletion"
    OTHER = "other"


class Profile(StrEnum):
    DEVELOPMENT = "development"
    REVIEW = "review"
    SUPPORT = "support"
    ALIGNMENT = "alignment"
    UNKNOWN = "unknown"


PROFILES = {
    "code-development": Profile.DEVELOPMENT,
    "code-review": Profile.REVIEW,
    "pr-review": Profile.REVIEW,
    "pr-approval": Profile.REVIEW,
    "support-process": Profile.SUPPORT,
    "support-case": Profile.SUPPORT,
    "session-alignment": Profile.ALIGNMENT,
    "alignment": Profile.ALIGNMENT,
}
# The process types that are the portal's own. The collector and the executions API sign them.
NO_AGENT_SESSION = "no-agent-session"
RUNTIME_EXECUTION = "runtime-execution"
# Each accepted predicate type, with the process type that it implies in the generation that had one for each.
APE_TYPES = {
    APE: "",
    "https://jfrog.com/evidence/agentic-process": "",
    "https://in-toto.io/attestation/agentic-process/v0.1": "",
    "https://in-toto.io/attestation/agentic-process/v0.1.0": "",
    "https://jfrog.com/evidence/agentic-dev-process/v1": "code-development",
    "https://jfrog.com/evidence/agentic-dev-process": "code-development",
    "https://jfrog.com/evidence/agentic-code-review/v1": "code-review",
    "https://jfrog.com/evidence/agentic-code-review": "code-review",
    "https://jfrog.com/evidence/agentic-support-process/v1": "support-process",
    "https://jfrog.com/evidence/agentic-session-alignment/v1": "session-alignment",
    "https://jfrog.com/evidence/agentic-alignment/v1": "session-alignment",
}
PORTAL_KINDS = {SIGN_OFF: EvidenceKind.SIGN_OFF, DELETION: EvidenceKind.DELETION}


@dataclass
class Resource:
    """Something named by address and digest. `digests` holds the usable ones, the preferred one first."""

    uri: str
    digests: dict[str, str]
    tags: list[str] = field(default_factory=list)

    @property
    def value(self) -> str:
        return next(iter(self.digests.values()), "")

    @property
    def sha256(self) -> str:
        return self.digests.get("sha256", "")

    @property
    def is_commit(self) -> bool:
        return any(algorithm in self.digests for algorithm in COMMIT_ALGORITHMS)

    @property
    def repository(self) -> str:
        return repository_name(self.uri) if self.is_commit and "/" in self.uri else ""


@dataclass(frozen=True)
class ChangeClaim:
    """The change that a statement cites, and what outlives that file's deletion. `changes.Change` has the fields."""

    resource: Resource
    fingerprint: str
    tree: str
    base: str
    base_tree: str
    # The fingerprints of other changes which, replayed on this one's base, give its tree.
    replays: tuple[str, ...] = ()

    @property
    def fingerprints(self) -> list[str]:
        """Those of the changes that it is the same as. One that changes nothing is like no other."""
        named = {self.fingerprint, *self.replays} if self.tree != self.base_tree else ()
        return sorted(name for name in named if is_digest(name, "sha256"))

    @property
    def sha256(self) -> str:
        return self.resource.sha256


@dataclass
class Claims:
    """What a payload says. Nothing here is known to be true, or even signed."""

    kind: str = EvidenceKind.OTHER
    predicate_type: str = ""
    predicate: Json = field(default_factory=dict)
    subjects: list[Resource] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    created_by: str = ""
    created_at: datetime | None = None
    process_type: str = ""
    profile: str = ""
    result: str = ""
    owner: str = ""
    reviewers: list[str] = field(default_factory=list)
    started_at: datetime | None = None
    ended_at: datetime | None = None
    logs: list[Resource] = field(default_factory=list)
    context: list[Resource] = field(default_factory=list)
    components: list[Component] = field(default_factory=list)
    base_commit: Resource | None = None
    change: ChangeClaim | None = None

    @cached_property
    def subjects_by_digest(self) -> dict[str, list[Resource]]:
        found: dict[str, list[Resource]] = {}
        for resource in self.subjects:
            for value in set(resource.digests.values()):
                found.setdefault(value, []).append(resource)
        return found

    @property
    def custom(self) -> Json:
        return mapping(self.predicate.get("custom"))

    @property
    def source_commits(self) -> list[str]:
        """The other commits of the range that was attested."""
        return _texts(self.custom.get("sourceCommits"))

    @property
    def summary(self) -> str:
        return text(self.predicate.get("processSummary"))

    @property
    def intents(self) -> list[str]:
        return _texts(self.predicate.get("intents"))

    @property
    def self_reviewed(self) -> bool:
        return {reviewer.casefold() for reviewer in self.reviewers} == {self.owner.casefold()}

    @property
    def change_class(self) -> str:
        """A review's class of change.

        It is an object with a classification in the specification's examples, and a bare word in the paper.
        """
        profile = self.custom.get("changeProfile")
        return text(mapping(profile).get("classification", profile)).upper()

    @property
    def partial_logs(self) -> list[str]:
        """The digests of the cited logs that lack a part of their session."""
        return [read_digest(digest) for digest in _texts(self.custom.get("partialLogs"))]

    @property
    def is_unattended(self) -> bool:
        return self.custom.get("unattended") is True

    @property
    def commits_without_logs(self) -> list[str]:
        """Of the subject and the commits that it stands for, those by an agent whose log is unavailable."""
        return _texts(self.custom.get("commitsWithoutLogs"))

    @property
    def commits_without_session(self) -> dict[str, str]:
        """The commits of its range for which no session was recorded, each with its owner."""
        listed = mappings(self.custom.get("commitsWithoutSession"))
        return {text(entry.get("commit")): text(entry.get("owner")) for entry in listed}

    @property
    def owners(self) -> list[str]:
        """Its owner, and those of the commits in its range that have no session."""
        return [self.owner, *self.commits_without_session.values()]

    @property
    def violations(self) -> list[str]:
        return _texts(self.custom.get("violations"))

    @property
    def requirements(self) -> list[dict[str, str]]:
        listed = (
            entry if isinstance(entry, dict) else {"issue": entry} for entry in items(self.custom.get("requirements"))
        )
        return [{"issue": text(entry.get("issue")), "title": text(entry.get("title"))} for entry in listed]

    @property
    def title(self) -> str:
        titles = [*self.intents, *(entry["title"] for entry in self.requirements), self.summary]
        return next(filter(None, titles), "")

    @property
    def log_subjects(self) -> list[Resource]:
        """The subjects that may be logs. Nothing marks them so; they count once a log with that digest is stored."""
        if self.kind == EvidenceKind.ALIGNMENT or (self.kind == EvidenceKind.PROCESS and not self.logs):
            return [subject for subject in self.subjects if subject.sha256 and not subject.is_commit]
        return []


def _texts(value: Any) -> list[str]:
    return [entry for item in items(value) if (entry := text(item).strip())]


def _resource(entry: Any, where: str, notes: list[str]) -> Resource:
    given = entry if isinstance(entry, dict) else {"uri": entry}
    spelled = given.get("digest")
    named = {"sha256": spelled} if isinstance(spelled, str) else mapping(spelled)
    named = {name.lower(): value for name, value in named.items()}
    digests = {}
    for algorithm in HEX_LENGTHS:
        if algorithm.lower() in named:
            if is_digest(value := read_digest(text(named[algorithm.lower()])), algorithm):
                digests[algorithm] = value
            else:
                notes.append(f"A {algorithm} digest in {where} is malformed.")
    return Resource(
        text(given.get("uri") or given.get("name")), digests, _texts(given.get("tags") or given.get("type"))
    )


def _read_components(claims: Claims) -> None:
    predicate = claims.predicate
    found: list[Component] = []
    for provider in items(predicate.get("providers") or predicate.get("provider")):
        found.extend(provider_components(provider))
    for tool in items(predicate.get("tools")):
        tool = tool if isinstance(tool, dict) else {"name": tool}
        found.extend(tool_components(text(tool.get("name")), text(tool.get("version"))))
    found.extend(Component(Kind.CONTEXT, entry.uri or entry.sha256, entry.sha256) for entry in claims.context)
    claims.components = [component for component in dict.fromkeys(found) if component.name.strip()]


def _note_departures(claims: Claims, statement: Json) -> None:
    predicate = claims.predicate
    required = {
        "createdAt": statement.get("createdAt"),
        "createdBy": claims.created_by,
        "subject[].uri": all(entry.get("uri") for entry in mappings(statement.get("subject"))),
        "processType": claims.process_type,
        "providers": predicate.get("providers") or predicate.get("provider"),
        "result": claims.result,
        "owner": claims.owner,
        "startTimestamp": claims.started_at,
        "endTimestamp": claims.ended_at,
    }
    if claims.profile == Profile.REVIEW:
        required["custom.changeProfile"] = claims.custom.get("changeProfile")
    if claims.profile == Profile.SUPPORT:
        required["custom.ticket"] = claims.custom.get("ticket")
        required["custom.orderId"] = claims.custom.get("orderId")
    claims.notes.extend(f"{name} is missing or unreadable." for name, value in required.items() if not value)
    if claims.started_at and claims.ended_at and claims.ended_at < claims.started_at:
        claims.notes.append("It ends before it starts.")
    if statement["_type"] != STATEMENT_V1:
        claims.notes.append("It is a Statement v0.1, where APE asks for v1.")


def _read_ape(claims: Claims, implied_type: str) -> None:
    predicate = claims.predicate
    notes = claims.notes
    claims.process_type = text(predicate.get("processType")).strip() or implied_type
    claims.result = text(predicate.get("result")).strip().upper()
    claims.profile = PROFILES.get(claims.process_type.lower(), Profile.UNKNOWN)
    if claims.profile == Profile.UNKNOWN and claims.result in ("ALIGNED", "MISALIGNED"):
        claims.profile = Profile.ALIGNMENT  # the paper names no process type for alignment
    claims.kind = EvidenceKind.ALIGNMENT if claims.profile == Profile.ALIGNMENT else EvidenceKind.PROCESS
    claims.owner = text(predicate.get("owner")).strip()
    claims.reviewers = _texts(predicate.get("reviewers"))
    claims.started_at = moment(predicate.get("startTimestamp"))
    claims.ended_at = moment(predicate.get("endTimestamp"))
    claims.logs = [_resource(entry, "sessionsLogs", notes) for entry in items(predicate.get("sessionsLogs"))]
    claims.context = [_resource(entry, "contextArtifacts", notes) for entry in items(predicate.get("contextArtifacts"))]
    if base := claims.custom.get("baseCommit"):
        claims.base_commit = _resource(base, "baseCommit", notes)
    cited = mapping(claims.custom.get("change"))
    if (resource := _resource(cited, "change", notes)).sha256:
        fingerprint, tree, start, base_tree = (
            text(cited.get(key)) for key in ("fingerprint", "tree", "base", "baseTree")
        )
        claims.change = ChangeClaim(resource, fingerprint, tree, start, base_tree, tuple(_texts(cited.get("replays"))))
    _read_components(claims)


def _note_unreadable(claims: Claims) -> None:
    try:
        if claims.predicate_type == HISTORY:
            releases.read_predicate(claims.predicate, releases.History)
        elif claims.predicate_type == DEPLOYMENT:
            releases.read_predicate(claims.predicate, releases.Deployment)
    except Invalid as refusal:
        claims.notes.append(str(refusal))


def read_claims(payload_type: str, payload: bytes, more_ape_types: Collection[str] = ()) -> Claims:
    records = read_records(payload)
    statement = mapping(records[0].value) if len(records) == 1 else {}
    if not IN_TOTO_TYPES.fullmatch(payload_type) or statement.get("_type") not in STATEMENT_TYPES:
        return Claims(notes=["The payload is not an in-toto statement."])
    claims = Claims(
        predicate_type=text(statement.get("predicateType")),
        predicate=mapping(statement.get("predicate")),
        created_by=text(statement.get("createdBy")),
        created_at=moment(statement.get("createdAt")),
    )
    subjects = [_resource(entry, "subject", claims.notes) for entry in items(statement.get("subject"))]
    claims.subjects = [subject for subject in subjects if subject.digests]
    if not subjects or len(claims.subjects) < len(subjects):
        claims.notes.append("A subject has no digest of an accepted algorithm, so nothing can be looked up by it.")
    if claims.predicate_type in APE_TYPES or claims.predicate_type in more_ape_types:
        _read_ape(claims, APE_TYPES.get(claims.predicate_type, ""))
        _note_departures(claims, statement)
    else:
        claims.kind = PORTAL_KINDS.get(claims.predicate_type, EvidenceKind.OTHER)
        _note_unreadable(claims)
    return claims


def statement(predicate_type: str, subjects: list[Resource], predicate: Json) -> Json:
    """Builds a Statement v1. Other tools refuse a subject with no name, or extra fields, so only APE gets its own."""
    named: list[Json] = [{"name": subject.uri or subject.value, "digest": subject.digests} for subject in subjects]
    content = {"_type": STATEMENT_V1, "subject": named, "predicateType": predicate_type, "predicate": predicate}
    if predicate_type == APE:
        for entry, subject in zip(named, subjects, strict=True):
            entry["uri"] = subject.uri or f"urn:{next(iter(subject.digests))}:{subject.value}"
        content |= {"createdAt": timestamp(datetime.now(UTC)), "createdBy": "apeportal"}
    return content
