"""Names that outlive a log in the database: components, session ids and repositories."""

import dataclasses
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence

from django.db.models import Exists, OuterRef, Q, QuerySet

from apeportal.core.batching import batches
from apeportal.workspaces.models import Workspace
from evidence.records.models import ERASED, Citation, Component, Log, Statement, Subject
from evidence.records.sessions import note_blanked_ids
from reviews.gate.cases import load_cases, load_directory
from reviews.gate.models import Clearance, Verdict
from reviews.gate.policies import current_policy
from reviews.policies.evaluate import applicable, clearance_key, current_approvals, rule_reasons
from reviews.retention import ledger
from reviews.retention.erasure.mentions import MentionFinder, mentions_any
from reviews.retention.holds import held
from reviews.retention.models import Item
from reviews.retention.vacuum import note_residue

# Names that outlive a log in the database: components, session ids and repositories.
#
# One that mentions the person is blanked, unless a hold, a verdict or something that stays needs it.


# The gate knows a subagent by its having a parent, so that one is never emptied.
BLANKS = {"session_id": "", "parent_id": ERASED, "repository": ""}
# By the name that ledger entries give each of those, its column.
COLUMNS = {"session_id": "claimed_id", "parent_id": "parent_id", "repository": "repository"}


def _held_among(workspace: Workspace, logs: QuerySet[Log]) -> Iterator[Log]:
    for batch in batches(logs.iterator()):
        yield from held(workspace, batch)


def _unused(workspace: Workspace, components: Sequence[Component], leaving: QuerySet[Item]) -> list[Component]:
    """A name that a signed statement or a log that stays also gives is not erased by blanking it here."""
    if not (ids := [component.pk for component in components]):
        return []
    logs = Log.objects.of(workspace).filter(components__overlap=ids)
    stays = Q(~Exists(leaving.filter(log=OuterRef("pk"))), state=Log.State.PRESENT)
    used = {number for log in _held_among(workspace, logs.exclude(stays)) for number in log.components}
    for rows in (logs.filter(stays), Statement.objects.of(workspace).filter(components__overlap=ids)):
        for listed in rows.values_list("components", flat=True).iterator():
            used.update(listed)
    return [component for component in components if component.pk not in used]


def named_components(workspace: Workspace, terms: Sequence[str], leaving: QuerySet[Item]) -> tuple[dict[int, str], int]:
    """The marks of those that can be blanked, by id, and how many others stay."""
    components = Component.objects.of(workspace).exclude(name=ERASED).iterator()
    named = [c for c in components if mentions_any(f"{c.name}\n{c.version}\n{c.key}", terms)]
    marks = {component.pk: ledger.mark(component.identity, 8) for component in _unused(workspace, named, leaving)}
    if marks:
        for number in decisive(workspace, set(marks)):
            del marks[number]
    return marks, len(named) - len(marks)


def _gate_reads_session(log: Log) -> bool:
    """Its reasons name a subagent by its session id, and evidence ties a delegation to its log by it."""
    payloads = Citation.objects.filter(log=log).values_list("statement__payload", flat=True)
    return log.cited and (
        bool(log.parent_id) or any(mentions_any(bytes(p).decode(errors="replace"), [log.claimed_id]) for p in payloads)
    )


def named_columns(workspace: Workspace, terms: Sequence[str]) -> tuple[dict[str, list[str]], int]:
    """By column, the deleted logs in which it can be blanked; and in how many logs a name stays."""
    finder, going, staying = MentionFinder(terms), defaultdict(list), 0
    deleted = Log.objects.of(workspace).filter(state__in=Log.DELETED).values_list("pk", *COLUMNS.values())
    for batch in batches(deleted.iterator()):
        named = {
            pk: [c for c, text in zip(COLUMNS, texts, strict=True) if finder.counts(text.encode())]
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


def blank_names(workspace: Workspace, entry: ledger.Entry) -> None:
    """Call under the write lock, under which the holds are checked again."""
    known = Component.objects.of(workspace).filter(pk__in=entry.components)
    meant = [component for component in known if ledger.mark(component.identity, 8) == entry.components[component.pk]]
    if components := _unused(workspace, meant, Item.objects.none()):
        for component in components:
            component.name = component.key = ERASED
            component.version, component.identity = "", secrets.token_hex(32)
        Component.objects.bulk_update(components, ["name", "key", "version", "identity"])
        note_residue(workspace, Component)
    for name, digests in ((c, some) for c, listed in entry.log_columns.items() for some in batches(listed)):
        deleted = Log.objects.of(workspace).filter(digest__in=digests, state__in=Log.DELETED)
        free = deleted.exclude(pk__in=[log.pk for log in _held_among(workspace, deleted)])
        column, blank = COLUMNS[name], BLANKS[name]
        if named := list(free.exclude(**{f"{column}__in": ["", blank]}).values_list("pk", flat=True)):
            Log.objects.filter(pk__in=named).update(**{column: blank})
            if column == "claimed_id":
                note_blanked_ids(workspace, named)
            note_residue(workspace, Log)


def _places(workspace: Workspace, subjects: Sequence[Subject]) -> dict[str | None, Sequence[Subject]]:
    """Who is judged where: everyone in no repository and in the one that it claims, and wherever it has a verdict."""
    by_id = {subject.pk: subject for subject in subjects}
    judged: dict[str | None, list[Subject]] = defaultdict(list)
    current = Verdict.objects.of(workspace).filter(subject__in=subjects, current=True)
    for repository, pk in current.values_list("repository", "subject"):
        judged[repository].append(by_id[pk])
    return {**judged, "": subjects, None: subjects}


def decisive(workspace: Workspace, ids: set[int]) -> set[int]:
    """Judges each subject with and without the names, and notes which rules have no need of them."""
    rules, needed = [rule for rule in current_policy(workspace)[1].rules if rule.enabled], set[int]()
    subjects = Subject.objects.of(workspace).filter(components__overlap=list(ids))
    for batch in batches(subjects.iterator() if rules else ()):
        found = [
            case for place, some in _places(workspace, batch).items() for case in load_cases(workspace, some, place)
        ]
        known = load_directory(workspace, found, rules)
        blanks = {n: c._replace(name=ERASED, key=ERASED, version="") for n, c in known.components.items() if n in ids}
        blanked, cleared = dataclasses.replace(known, components=known.components | blanks), []
        for case in found:
            approvals, named = (
                current_approvals(case),
                {n for log in case.logs for n in ids.intersection(log.components)},
            )
            if list(rule_reasons(case, rules, known, approvals)) != list(rule_reasons(case, rules, blanked, approvals)):
                needed |= named
            else:
                cleared += [(number, clearance_key(rule, case)) for number in named for rule in applicable(rules, case)]
        rows = (Clearance(workspace=workspace, component=number, question=asked) for number, asked in set(cleared))
        Clearance.objects.bulk_create(rows, ignore_conflicts=True)
    return needed
