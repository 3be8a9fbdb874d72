"""An erasure changes no verdict, so it spares the component names on which a rule's answer rests."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from apeportal.batching import batches
from apeportal.workspaces.models import Workspace
from evidence.records.models import Subject
from evidence.retention.names import ERASED, NEEDED_COMPONENTS
from reviews.gate.cases import cases, directory
from reviews.gate.models import Clearance, Verdict
from reviews.gate.policies import current_policy
from reviews.policies.deciding import applicable, current_approvals, question, rule_reasons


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
        found = [case for place, some in _places(workspace, batch).items() for case in cases(workspace, some, place)]
        known = directory(workspace, found, rules)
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
                cleared += [(number, question(rule, case)) for number in named for rule in applicable(rules, case)]
        rows = (Clearance(workspace=workspace, component=number, question=asked) for number, asked in set(cleared))
        Clearance.objects.bulk_create(rows, ignore_conflicts=True)
    return needed


NEEDED_COMPONENTS.append(decisive)
