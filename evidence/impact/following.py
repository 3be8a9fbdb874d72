"""From hits to the sessions around them, and to the sign-offs that they got."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from django.db import connection

from apeportal.workspaces.models import Workspace
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import Json, mapping, text
from evidence.impact.search import Hit
from evidence.records.dossiers import subjects_citing
from evidence.records.models import About, Log, Subject

# Ancestors and descendants. UNION ends the walk if logs name each other as parents.
RELATIVES = """
WITH RECURSIVE start AS (
    SELECT id, claimed_id, parent_id FROM records_log
     WHERE workspace_id = %(workspace)s AND id = ANY(%(logs)s::bigint[])
), up (origin, id, parent_id) AS (
    SELECT id, id, parent_id FROM start
    UNION SELECT up.origin, l.id, l.parent_id FROM up JOIN records_log l
       ON l.workspace_id = %(workspace)s AND l.claimed_id <> '' AND l.claimed_id = up.parent_id
), down (origin, id, claimed_id) AS (
    SELECT id, id, claimed_id FROM start
    UNION SELECT down.origin, l.id, l.claimed_id FROM down JOIN records_log l
       ON l.workspace_id = %(workspace)s AND l.parent_id <> '' AND l.parent_id = down.claimed_id
)
SELECT origin, id, 'parent' FROM up WHERE id <> origin UNION ALL SELECT origin, id, 'child' FROM down WHERE id <> origin
"""


@dataclass
class Relative:
    log: Log
    relation: str
    # Its subjects, other than the hit's own.
    subjects: list[Subject]


class SignOff(NamedTuple):
    decision: str
    reviewer: str
    time: str


@dataclass
class Followed:
    hit: Hit
    title: str = ""
    logs: list[Log] = field(default_factory=list)
    relatives: list[Relative] = field(default_factory=list)
    # Verified ones, oldest first.
    sign_offs: list[SignOff] = field(default_factory=list)

    def as_json(self) -> Json:
        relatives = [
            {"log": each.log.digest, "relation": each.relation, "subjects": [other.value for other in each.subjects]}
            for each in self.relatives
        ]
        sign_offs = [sign_off._asdict() for sign_off in self.sign_offs]
        return msgspec.structs.asdict(self.hit) | {"title": self.title, "relatives": relatives, "sign_offs": sign_offs}


def relatives(workspace: Workspace, logs: Collection[int]) -> dict[int, dict[int, str]]:
    """By log id, the ids of the logs above it ("parent") and below it ("child")."""
    found: dict[int, dict[int, str]] = defaultdict(dict)
    with connection.cursor() as cursor:
        cursor.execute(RELATIVES, {"workspace": workspace.pk, "logs": list(logs)})
        for origin, relative, relation in cursor.fetchall():
            found[origin][relative] = relation
    return found


def _sign_offs(workspace: Workspace, subjects: list[int]) -> dict[int, list[SignOff]]:
    links = About.objects.of(workspace).filter(
        subject__in=subjects, statement__kind=EvidenceKind.SIGN_OFF, statement__standing="verified"
    )
    found = defaultdict(list)
    for link in links.select_related("statement").order_by("statement"):
        said = link.statement.claims.predicate
        reviewer = text(mapping(said.get("reviewer")).get("name"))
        found[link.subject_id].append(SignOff(text(said.get("decision")), reviewer, text(said.get("time"))))
    return found


def follow(workspace: Workspace, hits: Sequence[Hit]) -> list[Followed]:
    subjects = [hit.id for hit in hits if hit.subject]
    titles = dict(Subject.objects.of(workspace).filter(pk__in=subjects).values_list("pk", "title"))
    light = Log.objects.of(workspace).only("digest", "state", "parent_id")
    logs = {log.digest: log for log in light.filter(digest__in={digest for hit in hits for digest in hit.logs})}
    families = relatives(workspace, [log.pk for log in logs.values()])
    related = light.in_bulk({pk for family in families.values() for pk in family})
    citing, sign_offs = subjects_citing(workspace, list(related.values())), _sign_offs(workspace, subjects)
    followed = []
    for hit in hits:
        own = [logs[digest] for digest in hit.logs]
        entry = (
            Followed(hit, titles[hit.id], own, sign_offs=sign_offs[hit.id]) if hit.subject else Followed(hit, "", own)
        )
        for pk, relation in {pk: relation for log in own for pk, relation in families[log.pk].items()}.items():
            if related[pk] not in own:
                others = [subject for subject in citing.get(pk, ()) if subject.value != hit.subject]
                entry.relatives.append(Relative(related[pk], relation, others))
        followed.append(entry)
    return followed
