"""Filling the demo workspace, through the same acts that real data takes."""

import shutil

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apeportal.accounts.models import User
from apeportal.accounts.people import add_member, add_workspace, new_password
from apeportal.errors import Conflict
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.records.trust import trust_key
from evidence.registries.folder import Folder
from evidence.sync.connections import connect, sync
from reviews.gate.sweep import judge_changed
from reviews.overview.demo.casework import add_casework, run_pipelines
from reviews.overview.demo.company import Company

NAME = "demo"
SECOND_OFFICER = "demo-officer"


def _add_people(actor: Actor) -> dict[str, str]:
    """The portal's admins get every role. An erasure needs a second officer, so there is one."""
    admins = User.objects.filter(memberships__workspace__name="default", memberships__roles__contains=[Role.ADMIN])
    for admin in admins:
        add_member(actor, admin.username, admin.email, Role.values, None)
    password = new_password()
    add_member(
        actor, SECOND_OFFICER, "demo-officer@example.com", [Role.REVIEWER, Role.AUDITOR, Role.COMPLIANCE], password
    )
    return {SECOND_OFFICER: password}


@transaction.atomic
def fill_demo() -> dict[str, str]:
    """Does nothing the second time. Returns the new passwords by name."""
    if existing := Workspace.objects.filter(name=NAME).first():
        if not existing.is_demo:
            raise Conflict(f"Workspace {NAME!r} exists and is not a generated one, so --demo leaves it alone.")
        return {}
    actor = Actor.operator(add_workspace(NAME, is_demo=True))
    passwords, company = _add_people(actor), Company(timezone.now())
    location = settings.HOME / "demo-registry"
    shutil.rmtree(location, ignore_errors=True)
    location.mkdir(mode=0o700)
    for path, data in company.files.items():
        Folder(location).publish(path, data)
    trust_key(actor, "demo-collector", company.key.public.pem.encode())
    add_casework(actor)
    sync(actor, connect(actor, "demo-registry", str(location), writes=True, erases=True))
    run_pipelines(actor)
    judge_changed(actor.workspace)
    return passwords
