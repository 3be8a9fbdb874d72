"""What is said of a log by whoever has its bytes, for the job that signs and does not have them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec.structs import replace

from apeportal.errors import Invalid
from evidence.findings.names import LONGEST_NAME, as_name
from evidence.formats.components import Kind, Use
from evidence.formats.json_records import refuse_oversize
from evidence.formats.logs import hooks
from evidence.formats.logs.events import EventKind, ParsedLog
from evidence.formats.logs.readers import read_log
from evidence.formats.values import Json, mapping, sha256
from evidence.registries.protocol import Registry, log_path

Name = Annotated[str, msgspec.Meta(max_length=LONGEST_NAME)]
Moment = Annotated[datetime, msgspec.Meta(tz=True)]

# The formats in which a harness keeps a session from its first prompt on.
TRANSCRIPTS = ("claude-code", "codex", "copilot-cli", "gemini-cli")
HEADLESS_OUTPUT = "-stream"
HEADLESS_ENTRYPOINTS = ("sdk-cli", "claude-code-github-action")
# A program drives the harness. It may be an editor with a person at it, but only a hook can tell.
DRIVEN_ENTRYPOINTS = ("sdk-py", "sdk-ts")


class NameAndVersion(msgspec.Struct, frozen=True, omit_defaults=True):
    name: Name
    version: Name = ""


class Citation(msgspec.Struct, frozen=True, omit_defaults=True):
    sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    uri: Annotated[str, msgspec.Meta(max_length=2000)]
    harnesses: tuple[NameAndVersion, ...]
    agents: tuple[NameAndVersion, ...]
    models: tuple[NameAndVersion, ...]
    tools: tuple[NameAndVersion, ...]
    start: Moment | None
    end: Moment | None
    # The models are named as their provider's answers name them, and not as they were asked for.
    resolved: bool = False
    # Some of the session is in none of the logs that are cited with this one.
    partial: bool = False
    # The harness ran with no person at it.
    unattended: bool = False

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


def _shows_headless(row: Json) -> bool:
    codex_header = mapping(row.get("payload")) if row.get("type") == "session_meta" else {}
    return (
        mapping(row.get("apeportal")).get("attended") is False
        or row.get("entrypoint") in HEADLESS_ENTRYPOINTS
        or codex_header.get("originator") == "codex_exec"
        or codex_header.get("source") == "exec"
    )


def lacks_beginning(parsed: ParsedLog) -> bool:
    """Whether a transcript has lost its first rows: the header, or the row that its first one follows."""
    if parsed.format != "claude-code":
        return parsed.format in TRANSCRIPTS and not parsed.session_id
    rows = (event for event in parsed.events if mapping(event.source).get("uuid"))
    first = next(rows, None)
    if first and first.kind == EventKind.RESULT and first.is_error:
        # Accepting a plan in a cleared context starts a new session, which opens with the old one's declined call.
        spoken = next(
            (event for event in rows if event.kind in (EventKind.PROMPT, EventKind.REPLY, EventKind.CALL)), None
        )
        if spoken and spoken.source.get("planContent"):
            return False
    # Entire once kept a transcript in pieces, each from the end of a turn. The gate judges a session's pieces as one.
    return bool(first and first.source.get("parentUuid") and first.source.get("subtype") != "stop_hook_summary")


def _cite(data: bytes, parsed: ParsedLog, registry: Registry) -> Citation:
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
        resolved=parsed.format == "claude-code",
        partial=lacks_beginning(parsed) or not {hooks.LACKS_BEGINNING, hooks.HAS_GAP}.isdisjoint(parsed.remarks),
        unattended=parsed.format.endswith(HEADLESS_OUTPUT)
        or any(_shows_headless(mapping(event.source)) for event in parsed.events),
    )


def cite_together(logs: Iterable[bytes], registry: Registry, *, lacks_file: bool = False) -> list[Citation]:
    """Describes logs as they will be once they are published there. The logs of one session fill each other's gaps.

    With `lacks_file`, the first is partial: another file of its session could not be read.
    """
    cited = []
    parents: dict[str, str] = {}
    whole = set()
    driven = set()
    attended = set()
    versions: dict[str, list[NameAndVersion]] = defaultdict(list)
    for data in logs:
        if not data.strip():
            raise Invalid("A log is empty.")
        refuse_oversize(len(data), "A log")
        parsed = read_log(data)
        citation = _cite(data, parsed, registry)
        cited.append((parsed.session_id, citation))
        if parsed.session_id:
            parents[parsed.session_id] = parsed.parent_id or parents.get(parsed.session_id, "")
            versions[parsed.session_id] += [harness for harness in citation.harnesses if harness.version]
        if parsed.format in TRANSCRIPTS and not citation.partial:
            whole.add(parsed.session_id)
        for row in (mapping(event.source) for event in parsed.events):
            if row.get("entrypoint") in DRIVEN_ENTRYPOINTS and not parsed.parent_id:
                driven.add(parsed.session_id)
            if mapping(row.get("apeportal")).get("attended"):
                attended.add(parsed.session_id)

    def completed(session: str, citation: Citation) -> Citation:
        """Gemini CLI's transcript has no version, and a hook log may begin after its transcript."""
        known = [*versions[session], *versions[parents.get(session, "")]]
        harnesses = []
        for harness in citation.harnesses:
            stated = [] if harness.version else [other for other in known if other.name == harness.name]
            harnesses += stated or [harness]
        is_partial = citation.partial and session not in whole
        return replace(
            citation,
            harnesses=tuple(dict.fromkeys(harnesses)),
            partial=is_partial or (lacks_file and citation is cited[0][1]),
            unattended=citation.unattended or session in driven - attended,
        )

    return [completed(session, citation) for session, citation in cited]
