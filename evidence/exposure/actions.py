from apeportal.errors import Invalid
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.exposure.spread import Risks
from evidence.formats.addresses import is_digest, read_digest
from evidence.impact.models import Incident
from evidence.impact.saved_searches import RESPONDERS
from evidence.impact.triage import require_person
from evidence.releases.models import Tag


def _require_open(actor: Actor, incident: Incident) -> None:
    require_person(actor, "calls releases clear")
    incident.require_open()


def name_fix(actor: Actor, incident: Incident, name: str) -> None:
    """Takes a tag or a full commit id, which must come after some of the incident's hits."""
    name = name.strip()
    with actor.acting(*RESPONDERS):
        _require_open(actor, incident)
        tags = Tag.objects.of(actor.workspace).filter(name=name).exclude(commit="")
        commits = set(tags.values_list("commit", flat=True))
        if not commits and is_digest(read_digest(name), "gitCommit"):
            commits = {read_digest(name)}
        if not commits:
            raise Invalid(f"No history has a tag {name[:200]!r}. Give a tag, or a full commit id.")
        fixed = Risks(incident, also_fixes=commits).fixed
        fixing = [commit for commit in commits if fixed[commit]]
        if not fixing:
            raise Invalid(f"{name} comes after none of this incident's commits, as far as the history has arrived.")
        if len(fixing) > 1:
            raise Invalid(f"Several of this incident's repositories have a tag {name}. Give the commit's full id.")
        (commit,) = fixing
        incident.fixes.get_or_create(workspace=actor.workspace, commit=commit, defaults={"named_by": actor.name})
        record(actor, "incident.fix", incident.pk, commit=commit)


def withdraw_fix(actor: Actor, incident: Incident, commit: str) -> None:
    with actor.acting(*RESPONDERS):
        _require_open(actor, incident)
        incident.fixes.find(commit=commit).delete()
        record(actor, "incident.withdraw-fix", incident.pk, commit=commit)
