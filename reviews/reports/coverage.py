"""Which commits of an independent list have evidence."""

from collections import defaultdict
from collections.abc import Iterable

from django.db import connection

from evidence.formats.statements import NO_AGENT_SESSION, RUNTIME_EXECUTION
from reviews.reports import rows
from reviews.reports.commit_lists import ListedCommit
from reviews.reports.models import Export
from reviews.reports.rows import Covered, Period, utc
from reviews.reports.spools import Spool

# Whoever holds a token can report an execution, so that alone vouches for no commit.
# "g" sorts after every hex digit, so the range is everything that starts with the id.
EVIDENCE_FOR = """
SELECT given, subject.value, s.trust = 'verified' AND s.process_type <> %(reported)s, s.process_type
  FROM unnest(%(ids)s::text[]) given,
       LATERAL (SELECT id, value FROM records_subject
                 WHERE workspace_id = %(workspace)s AND value >= given AND value < given || 'g' OFFSET 0) subject
  JOIN records_about a ON a.subject_id = subject.id
  JOIN records_statement s ON s.id = a.statement_id AND s.kind = 'process'
"""


def _coverage(evidence: list[tuple[str, bool, str]]) -> tuple[Covered, str]:
    """How well an id is covered, and the commit that it stands for, from its rows of EVIDENCE_FOR."""
    subjects = {subject for subject, _, _ in evidence}
    if not subjects:
        return Covered.NO, ""
    if len(subjects) > 1:
        return Covered.AMBIGUOUS, ""
    (subject,) = subjects
    types = {process_type for _, verified, process_type in evidence if verified}
    if not types:
        return Covered.UNVERIFIED, subject
    if types == {NO_AGENT_SESSION}:
        return Covered.NO_AGENT, subject
    return Covered.YES, subject


def coverage_of(export: Export, listed: Iterable[ListedCommit] | None) -> Spool[rows.Coverage] | None:
    """One row for each id. Its evidence counts whenever it ended: a commit may be deployed long after it was made."""
    if listed is None or not (export.first_day and export.last_day):
        return None
    period = Period(export.first_day, export.last_day)
    entries = Spool[ListedCommit]()
    found = Spool[rows.Coverage]()
    for entry in listed:
        if entry.at is None or entry.at in period or entries.get(entry.id) is None:
            entries.append(entry, key=entry.id)
    for batch in entries.batches():
        evidence = defaultdict(list)
        with connection.cursor() as cursor:
            ids = [entry.id for entry in batch]
            cursor.execute(EVIDENCE_FOR, {"ids": ids, "workspace": export.workspace_id, "reported": RUNTIME_EXECUTION})
            for commit, *statement in cursor.fetchall():
                evidence[commit].append(tuple(statement))
        for entry in batch:
            coverage, subject = _coverage(evidence[entry.id])
            if entry.at and entry.at not in period:
                has_evidence = coverage in (Covered.YES, Covered.NO_AGENT)
                coverage = Covered.OUTSIDE if has_evidence else Covered.OUTSIDE_WITHOUT
            found.append(rows.Coverage(entry.id, coverage.value, utc(entry.at), entry.author, entry.title, subject))
    return found
