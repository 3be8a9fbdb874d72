"""Storing verdicts, with what follows from them: reviews, alerts and commit statuses."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import msgspec
from django.db.models import QuerySet
from django.utils import timezone

from apeportal.notices.models import Topic
from apeportal.notices.sending import notify
from apeportal.workspaces.compiled import compiled
from apeportal.workspaces.models import Workspace
from apeportal.workspaces.prepared import execute
from reviews.gate.following import follow, is_recent, reviews_of
from reviews.gate.judging import Group, Judged, judge_groups, read_clock, subjects_by_id
from reviews.gate.models import Inquiry, Review, Verdict
from reviews.policies.case import Effect

DECIDED_FIELDS = ("outcome", "reasons", "rules", "basis", "approvers", "approvals_needed", "observed", "twins")
COLUMNS = [field.attname for field in Verdict._meta.concrete_fields if field.name not in ("id", "created_at")]
# The ORM would take longer to build these than the lock should be held.
INSERT = f"""
INSERT INTO gate_verdict ({", ".join(COLUMNS)}, created_at)
SELECT {", ".join(COLUMNS)}, %s FROM json_populate_recordset(null::gate_verdict, %s::json)
"""
REPLACE = "UPDATE gate_verdict SET current = false WHERE id = ANY(%s::bigint[])"
CONFIRM = "UPDATE gate_verdict SET clock = %s, policy_version = %s, code = %s WHERE id = ANY(%s::bigint[])"


@compiled("bigint")
def _current(workspace: Workspace, subjects: Collection[int]) -> QuerySet[Verdict]:
    return Verdict.objects.filter(subject__in=subjects, current=True)


@compiled("text")
def inquiries_about(workspace: Workspace, values: Collection[str]) -> QuerySet[Inquiry]:
    return Inquiry.objects.of(workspace).filter(value__in=values)


def _up_to_date(workspace: Workspace, groups: Sequence[Group]) -> Sequence[Group]:
    """Judges again what has changed since it was judged without the lock."""
    clock, revision = read_clock(workspace)
    if not (older := [one for group in groups for one in group if one.verdict.clock < clock]):
        return groups
    subjects = subjects_by_id(workspace, {pk for one in older for pk in one.case.subject_ids})
    revisions = {subject.pk: max(subject.revision, revision) for subject in subjects}
    # Receipts revise only the subjects that were already known to await them.
    changed = [
        one.subject
        for one in older
        if one.case.facts["receipts"] or any(revisions[pk] > one.verdict.clock for pk in one.case.subject_ids)
    ]
    again = judge_groups(workspace, changed, older[0].verdict.repository) if changed else []
    replaced = {one.subject for group in again for one in group}
    kept = ([one for one in group if one.subject not in replaced] for group in groups)
    return [*filter(None, kept), *again]


def says_the_same(one: Verdict, other: Verdict) -> bool:
    return all(getattr(one, name) == getattr(other, name) for name in DECIDED_FIELDS)


def _save(judged: Sequence[Judged], before: dict[int, dict[str, Verdict]]) -> None:
    """A verdict that says the same as the last one only renews that row."""
    new, replaced, confirmed = [], [], defaultdict(list)
    for verdict in (one.verdict for one in judged):
        old = before[verdict.subject_id].get(verdict.repository)
        if old and says_the_same(old, verdict):
            confirmed[verdict.clock, verdict.policy_version, verdict.code].append(old.pk)
        else:
            new.append({column: getattr(verdict, column) for column in COLUMNS})
            replaced += [old.pk] if old else []
    for renewal, ids in confirmed.items():
        execute(CONFIRM, [*renewal, ids])
    if replaced:
        execute(REPLACE, [replaced])
    if new:
        execute(INSERT, [timezone.now(), msgspec.json.encode(new).decode()])


def _note_outcome(inquiry: Inquiry, verdict: Verdict) -> None:
    if (inquiry.outcome, inquiry.rules) != (verdict.outcome, verdict.rules):
        inquiry.outcome, inquiry.rules, inquiry.post_at = verdict.outcome, verdict.rules, timezone.now()
        inquiry.save(update_fields=["outcome", "rules", "post_at"])  # the rest belongs to whoever is posting


def _alert(workspace: Workspace, judged: Judged, earlier: Collection[Verdict]) -> None:
    alerts = {reason["rule"] for reason in judged.verdict.reasons if reason["effect"] == Effect.ALERT}
    if new := sorted(alerts.difference(*(old.rules for old in earlier))):
        title = f"Alert on {judged.subject.value[:10]} {judged.verdict.repository}"
        notify(workspace, Topic.ALERTS, title, f"Rules: {', '.join(new)}.", judged.subject.get_absolute_url())


def _is_wanted(judged: Judged, review: Review | None, asked: Collection[Inquiry]) -> bool:
    """Importing a year of history floods nobody: people hear only of the last week's work and questions."""
    repository = judged.verdict.repository
    if review and review.repository == repository and is_recent(review.opened_at):
        return True
    if repository:
        return is_recent(*(inquiry.asked_at for inquiry in asked if inquiry.repository == repository))
    # Once a pipeline has named the repository, a verdict that had to assume every scope is of use to nobody.
    if asked or not is_recent(judged.subject.ended_at):
        return False
    return not judged.policy.observes(judged.case.claimed_repository)


def store(workspace: Workspace, groups: Sequence[Group], *, asking: bool = False) -> dict[int, Verdict]:
    """Call under the write lock. `asking`: this is the gate's answer to a question, which opens a review if need be."""
    groups = _up_to_date(workspace, groups)
    judged = {one.subject.pk: one for group in groups for one in group}
    before: dict[int, dict[str, Verdict]] = defaultdict(dict)
    for verdict in _current(workspace, judged):
        before[verdict.subject_id][verdict.repository] = verdict
    inquiries = defaultdict(list)
    for inquiry in inquiries_about(workspace, [one.subject.value for one in judged.values()]):
        inquiries[inquiry.value].append(inquiry)
    reviews = {review.subject_id: review for review in reviews_of(workspace, judged)}
    _save([one for one in judged.values() if not one.verdict.is_provisional], before)
    for group in groups:
        repository = group[0].verdict.repository
        asked = [inquiry for one in group for inquiry in inquiries[one.subject.value]]
        asked_here = [inquiry for inquiry in asked if inquiry.repository == repository]
        for inquiry in asked_here:
            _note_outcome(inquiry, group[0].verdict)
        if group[0].verdict.is_provisional:
            continue
        # Several have a review only if they got it before evidence made them twins.
        reviewed = [one for one in group if one.subject.pk in reviews]
        for one in reviewed or [max(group, key=lambda one: one.subject.listed)]:
            review, earlier = reviews.get(one.subject.pk), before[one.subject.pk]
            wanted = asking or _is_wanted(one, review, asked)
            if wanted or (repository and repository not in earlier):
                _alert(workspace, one, earlier.values())
            if asking or asked_here or not repository:  # only asking binds a review to a repository
                follow(workspace, one, review, may_open=wanted, asked=asking)
    return {pk: one.verdict for pk, one in judged.items()}


def unstored(workspace: Workspace, groups: Sequence[Group]) -> dict[int, Verdict]:
    """What `store` would return, for whoever cannot wait for the write lock."""
    return {one.subject.pk: one.verdict for group in _up_to_date(workspace, groups) for one in group}
