"""Blanking names that outlive a log in the database: components, session ids and repositories.

One that mentions the person is blanked, unless a hold, a verdict or something that stays needs it.
"""

import dataclasses
import itertools
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence

from django.db.models import Exists, OuterRef, Q, QuerySet

from apeportal.core.batching import batches
from apeportal.workspaces.models import Workspace
from evidence.records.models import ERASED, Citation, Component, Log, Statement, Subject
from evidence.records.payloads import payloads_of
from evidence.records.sessions import note_blanked_ids
from reviews.gate.cases import load_cases, load_directory
from reviews.gate.models import Clearance, Verdict
from reviews.gate.policies import current_policy
from reviews.policies.approvals import current_approvals
from reviews.policies.evaluate import applicable, clearance_key, rule_reasons
from reviews.retention import ledger
from reviews.retention.erasure.mentions import MentionFinder, mentions_any
from reviews.retention.holds import held
from reviews.retention.models import Item
from reviews.retention.vacuum import note_residue

# What each is blanked to. The gate knows a subagent by its having a parent, so that one is never emptied.
BLANKS = {"session_id": "", "parent_id": ERASED, "repository": ""}
# By the name that ledger entries give each of those, its column.
COLUMNS = {"session_id": "claimed_id", "parent_id": "parent_id", "repository": "repository"}
MARK_LENGTH = 8


def _held_among(workspace: Workspace, logs: QuerySet[Log]) -> Iterator[Log]:
    for batch in batches(logs.iterator()):
        yield from held(workspace, batch)


def _unused(workspace: Workspace, components: Sequence[Component], leaving: QuerySet[Item]) -> list[Component]:
    """Those of the components that no statement, held log or staying log uses. Blanking the others erases nothing."""
    ids = [component.pk for component in components]
    if not ids:
        return []
    logs = Log.objects.of(workspace).filter(components__overlap=ids)
    stays = Q(~Exists(leaving.filter(log=OuterRef("pk"))), state=Log.State.PRESENT)
    used: set[int] = set()
    for log in _held_among(workspace, logs.exclude(stays)):
        used.update(log.components)
    for rows in (logs.filter(stays), Statement.objects.of(workspace).filter(components__overlap=ids)):
        for listed in rows.values_list("components", flat=True).iterator():
            used.update(listed)
    return [component for component in components if component.pk not in used]


def named_components(workspace: Workspace, terms: Sequence[str], leaving: QuerySet[Item]) -> tuple[dict[int, str], int]:
    """The marks of those that can be blanked, by id, and how many others stay."""
    components = Component.objects.of(workspace).exclude(name=ERASED).iterator()
    named = [row for row in components if mentions_any(f"{row.name}\n{row.version}\n{row.key}", terms)]
    marks = {
        component.pk: ledger.mark(component.identity, MARK_LENGTH) for component in _unused(workspace, named, leaving)
    }
    if marks:
        for number in components_needed_by_rules(workspace, set(marks)):
            del marks[number]
    return marks, len(named) - len(marks)


def _gate_reads_session(log: Log) -> bool:
    """Whether the gate needs the log's session id: its reasons name a subagent by it, and evidence cites it."""
    if not log.cited:
        return False
    if log.parent_id:
        return True
    payloads = payloads_of(Citation.objects.filter(log=log).values_list("statement", flat=True))
    return any(mentions_any(payload.decode(errors="replace"), [log.claimed_id]) for _, payload in payloads)


def named_columns(workspace: Workspace, terms: Sequence[str]) -> tuple[dict[str, list[str]], int]:
    """By column, the deleted logs in which it can be blanked; and in how many logs a name stays."""
    finder = MentionFinder(terms)
    going = defaultdict(list)
    staying = 0
    deleted = Log.objects.of(workspace).filter(state__in=Log.DELETED).values_list("pk", *COLUMNS.values())
    for batch in batches(deleted.iterator()):
        named = {
            pk: [column for column, text in zip(COLUMNS, texts, strict=True) if finder.counts(text.encode())]
            for pk, *texts in batch
        }
        logs = list(Log.objects.filter(pk__in=[pk for pk in named if named[pk]]))
        kept = held(workspace, logs) if logs else set()
        for log in set(logs) - kept:
            for column in named[log.pk]:
                if column == "session_id" and _gate_reads_session(log):
                    kept.add(log)
                else:
                    going[column].append(log.digest)
        staying += len(kept)
    return going, staying


def _blank_components(workspace: Workspace, marks: dict[int, str]) -> None:
    """Blanks these components' names. After a restore an id can be another's, so the mark must match too."""
    known = Component.objects.of(workspace).filter(pk__in=marks)
    meant = [component for component in known if ledger.mark(component.identity, MARK_LENGTH) == marks[component.pk]]
    components = _unused(workspace, meant, Item.objects.none())
    if not components:
        return
    for component in components:
        component.name = ERASED
        component.key = ERASED
        component.version = ""
        component.identity = secrets.token_hex(32)
    Component.objects.bulk_update(components, ["name", "key", "version", "identity"])
    note_residue(workspace, Component)


def _blank_column(workspace: Workspace, name: str, digests: Sequence[str]) -> None:
    column = COLUMNS[name]
    blank = BLANKS[name]
    deleted = Log.objects.of(workspace).filter(digest__in=digests, state__in=Log.DELETED)
    free = deleted.exclude(pk__in=[log.pk for log in _held_among(workspace, deleted)])
    named = list(free.exclude(**{f"{column}__in": ["", blank]}).values_list("pk", flat=True))
    if not named:
        return
    Log.objects.filter(pk__in=named).update(**{column: blank})
    if column == "claimed_id":
        note_blanked_ids(workspace, named)
    note_residue(workspace, Log)


def blank_names(workspace: Workspace, entry: ledger.Entry) -> None:
    """Blanks the names that the entry lists. Call under the write lock, under which the holds are checked again."""
    _blank_components(workspace, entry.components)
    for name, digests in entry.log_columns.items():
        for batch in batches(digests):
            _blank_column(workspace, name, batch)


def _subjects_by_repository(workspace: Workspace, subjects: Sequence[Subject]) -> dict[str | None, Sequence[Subject]]:
    """The subjects to judge in each repository.

    All are judged in no repository ("") and in the one that they claim (None), and each wherever it has a verdict.
    """
    by_id = {subject.pk: subject for subject in subjects}
    judged: dict[str | None, list[Subject]] = defaultdict(list)
    current = Verdict.objects.of(workspace).filter(subject__in=subjects, current=True)
    for repository, pk in current.values_list("repository", "subject"):
        judged[repository].append(by_id[pk])
    return {**judged, "": subjects, None: subjects}


def components_needed_by_rules(workspace: Workspace, ids: set[int]) -> set[int]:
    """The ids of those components without whose names a rule would judge some subject differently.

    Where the names make no difference, a `Clearance` notes that, so the gate need not escalate over the blanks.
    """
    rules = [rule for rule in current_policy(workspace)[1].rules if rule.enabled]
    needed = set[int]()
    subjects = Subject.objects.of(workspace).filter(components__overlap=list(ids))
    for batch in batches(subjects.iterator() if rules else ()):
        found = []
        for repository, judged_there in _subjects_by_repository(workspace, batch).items():
            found += load_cases(workspace, judged_there, repository)
        known = load_directory(workspace, found, rules)
        blanks = {
            number: component._replace(name=ERASED, key=ERASED, version="")
            for number, component in known.components.items()
            if number in ids
        }
        blanked = dataclasses.replace(known, components=known.components | blanks)
        cleared = []
        for case in found:
            approvals = current_approvals(case)
            named = ids.intersection(itertools.chain.from_iterable(log.components for log in case.logs))
            if list(rule_reasons(case, rules, known, approvals)) != list(rule_reasons(case, rules, blanked, approvals)):
                needed |= named
            else:
                for rule in applicable(rules, case):
                    cleared += [(number, clearance_key(rule, case)) for number in named]
        rows = (Clearance(workspace=workspace, component=number, question=asked) for number, asked in set(cleared))
        Clearance.objects.bulk_create(rows, ignore_conflicts=True)
    return needed
