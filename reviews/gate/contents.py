"""Which changes hold the content of which findings. A change is read once for a finding, and the answer is kept."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import msgspec

from apeportal.core.batching import batches
from apeportal.core.budget import OverBudget
from apeportal.db.prepared import ANY_TEXT, select
from apeportal.errors import Invalid, Refusal
from apeportal.workspaces.models import Workspace
from evidence.findings.holding import held_content
from evidence.findings.marks import MarkedContent
from evidence.formats.addresses import is_digest
from evidence.records.logs import analyse
from evidence.records.models import Citation, Log, Statement
from evidence.records.sessions import whole_sessions
from reviews.assessments.findings import VERSION, marking_key
from reviews.assessments.models import Finding
from reviews.gate.models import ContentMatch

# By the digests of a change and of a finding's content.
Matches = dict[tuple[str, str], ContentMatch]
MATCHED = ("version", "commit", "is_held", "files")


def _read(workspace: Workspace, change: Log, findings: Collection[Finding]) -> list[ContentMatch]:
    """A change that is unsound or too costly holds everything. One that cannot be fetched gives no answer yet."""
    contents = {finding.content_digest: msgspec.convert(finding.content, MarkedContent) for finding in findings}
    try:
        commit, held = analyse(change, held_content, marking_key(workspace), contents)
    except (Invalid, OverBudget):
        commit, held = "", {name: [] for name in contents}
    except Refusal:
        return []
    shared = {
        "workspace": workspace,
        "change": change.digest,
        "version": VERSION,
        "commit": commit if is_digest(commit) else "",
    }
    return [ContentMatch(content=name, is_held=name in held, files=held.get(name, []), **shared) for name in contents]


def stored_matches(workspace: Workspace, changes: Collection[str]) -> Matches:
    rows = select(ContentMatch, f"WHERE workspace_id = %s AND change = {ANY_TEXT}", [workspace.pk, list(changes)])
    return {(row.change, row.content): row for row in rows}


def unmatched(
    workspace: Workspace, wanted: Mapping[str, Iterable[Finding]], known: Matches
) -> dict[Log, Collection[Finding]]:
    """Each stored change among those wanted, with the findings for which it has yet to be read."""
    due: dict[str, dict[str, Finding]] = defaultdict(dict)
    for digest, findings in wanted.items():
        for finding in findings:
            match = known.get((digest, finding.content_digest))
            if finding.content and (match is None or match.version != VERSION):
                due[digest][finding.content_digest] = finding
    changes = Log.objects.of(workspace).filter(digest__among=due, state=Log.State.PRESENT) if due else ()
    return {change: due[change.digest].values() for change in changes}


def match(workspace: Workspace, due: Mapping[Log, Collection[Finding]]) -> Matches:
    """Reads these changes, and keeps what they hold. Call it outside the write lock."""
    rows = [row for change, findings in due.items() for row in _read(workspace, change, findings)]
    rows.sort(key=lambda row: (row.change, row.content))  # so that two callers cannot deadlock
    unique = ("workspace", "change", "content")
    ContentMatch.objects.bulk_create(rows, 500, update_conflicts=True, update_fields=MATCHED, unique_fields=unique)
    return {(row.change, row.content): row for row in rows}


def _wanted_by(workspace: Workspace, statements: Collection[int]) -> dict[str, list[Finding]]:
    """By the digest of each change that these statements cite, the findings about content in their sessions."""
    citations = Citation.objects.filter(statement__in=statements).exclude(statement__trust=Statement.Trust.UNVERIFIED)
    changes = dict(citations.filter(as_change=True).values_list("statement", "log__digest"))
    cited = citations.filter(statement__in=changes, as_change=False).values_list("statement", "log__session").distinct()
    sessions = {session for _, session in cited}
    findings = defaultdict(list)
    for finding in (
        Finding.objects.of(workspace).filter(log__session__in=sessions, content__isnull=False).select_related("log")
    ):
        findings[finding.log.session_id].append(finding)
    wanted: dict[str, list[Finding]] = defaultdict(list)
    for statement, session in cited:
        wanted[changes[statement]] += findings[session]
    return wanted


def finish_matching(workspace: Workspace, logs: Sequence[Log]) -> None:
    """Matches whatever needs these logs or changes, which are about to be deleted, so that no verdict then changes."""
    citing = Citation.objects.filter(log__in=whole_sessions(workspace, logs)).values_list("statement", flat=True)
    for statements in batches(set(citing)):
        wanted = _wanted_by(workspace, statements)
        match(workspace, unmatched(workspace, wanted, stored_matches(workspace, wanted)))


def mismatched(workspace: Workspace, statements: Collection[int]) -> list[str]:
    """The digests of these statements' changes whose kept matches are not what reading them gives."""
    wanted = _wanted_by(workspace, statements)
    known = stored_matches(workspace, wanted)
    wrong = []
    for change, findings in unmatched(workspace, wanted, {}).items():
        for row in _read(workspace, change, findings):
            kept = known.get((row.change, row.content))
            if kept and kept.version == VERSION and any(getattr(kept, name) != getattr(row, name) for name in MATCHED):
                wrong.append(change.digest)
    return sorted(set(wrong))
