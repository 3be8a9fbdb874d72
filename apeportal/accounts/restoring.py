"""Taking away again the access that a restore has given back, by the `access_ledger`."""

from datetime import datetime

from apeportal.accounts import access_ledger, actions
from apeportal.accounts.access_ledger import MemberEntry, TeamEntry
from apeportal.accounts.models import Membership, Team, User
from apeportal.accounts.teams import described, remove_team, save_team
from apeportal.trail.chain import record
from apeportal.trail.models import Entry
from apeportal.wiring import apply_rights
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace

KEEP_LIMIT = "member.keep-limit"


def reapply_access_ledger(workspace: Workspace) -> list[str]:
    """Returns the names of those who now need a new password.

    That may leave no admin, since one who was added after the backup is lost. `user add` makes another.
    """
    actor = Actor.portal(workspace)
    with actor.acting():
        revoked = actions.tokens_of(workspace).filter(revoked_at=None, hash__in=access_ledger.revoked_hashes(workspace))
        for token in revoked:
            actions.revoke_token(actor, token.pk)
        trail = Entry.objects.of(workspace).filter(action__in=("member.add", "member.change"))
        known_until = dict(trail.order_by("sequence").values_list("target", "at"))
        _narrow_members(actor, known_until)  # before the teams, which put their members into the ledger as they are
        entries = access_ledger.last_team_entries(workspace)
        for team in Team.objects.of(workspace).filter(pk__in=entries):
            _narrow_team(actor, team, entries[team.pk])
        return _void_outdated_credentials(actor, known_until)


def _narrow_members(actor: Actor, known_until: dict[str, datetime]) -> None:
    entries = access_ledger.member_entries(actor.workspace)
    later = [entry for entry in entries if entry.name not in known_until or entry.at > known_until[entry.name]]
    removed = {entry.name for entry in later if entry.roles is None}
    members = {member.user.username: member for member in Membership.objects.of(actor.workspace).select_related("user")}
    for name, entry in {entry.name: entry for entry in later}.items():
        if name not in members:
            _keep_lost_limit(actor, entry)
        elif name in removed:
            _remove_again(actor, members[name], entry)
        else:
            _narrow_member(actor, members[name], entry)


def _keep_lost_limit(actor: Actor, entry: MemberEntry) -> None:
    """For someone whom the backup lacks, and single sign-on may add again. With no account, the trail keeps it."""
    if not entry.repositories:
        return
    if user := User.objects.filter(username=entry.name, email=entry.email).first():
        actions.keep_limit(user, actor.workspace, entry.repositories)
    else:
        record(actor, KEEP_LIMIT, entry.name, addresses=[entry.email, *entry.aliases], repositories=entry.repositories)


def former_limit(workspace: Workspace, user: User) -> list[str]:
    """The limit that this person had before they were removed, or a restore lost their account."""
    if workspace.name in user.former_limits:
        return user.former_limits[workspace.name]
    kept = Entry.objects.of(workspace).filter(action=KEEP_LIMIT, details__addresses__contains=[user.email])
    entry = kept.order_by("sequence").last()
    return entry.details["repositories"] if entry else []


def _remove_again(actor: Actor, member: Membership, entry: MemberEntry) -> None:
    member.repositories = entry.repositories or member.repositories
    actions.end_membership(actor, member)


def _narrow_member(actor: Actor, member: Membership, entry: MemberEntry) -> None:
    roles = [role for role in member.roles if role in (entry.roles or ())]
    limit = entry.repositories or (member.repositories if roles else [])
    team_ids = [pk for pk in member.team_ids if pk in entry.team_ids]
    aliases = [alias for alias in member.aliases if alias in entry.aliases]
    if (entry.roles or entry.team_ids) and not (roles or team_ids):  # with no role, a token could ask the gate anywhere
        _remove_again(actor, member, entry)
    elif (roles, limit, team_ids, aliases) != (member.roles, member.repositories, member.team_ids, member.aliases):
        member.roles, member.repositories, member.team_ids, member.aliases = roles, limit, team_ids, aliases
        member.save()
        record(actor, "member.change", entry.name, roles=roles, aliases=aliases, **actions.limit_in_trail(member))
        apply_rights(actor, member.user)


def _narrow_team(actor: Actor, team: Team, entry: TeamEntry) -> None:
    roles = [role for role in team.roles if role in entry.roles]
    limit = entry.repositories or team.repositories
    if not roles:
        remove_team(actor, team)
    elif (roles, limit, entry.groups) != (team.roles, team.repositories, team.groups):
        save_team(actor, team, team.name, roles, limit, entry.groups, described(team)["members"])


def _void_outdated_credentials(actor: Actor, known_until: dict[str, datetime]) -> list[str]:
    """The old ones may have leaked, and the new ones may be an intruder's, so neither count."""
    entries = access_ledger.last_credentials_entries(actor.workspace)
    locked_out = []
    for user in User.objects.filter(memberships__workspace=actor.workspace, username__in=entries):
        entry = entries[user.username]
        is_known = user.username in known_until and entry.at < known_until[user.username]
        if not is_known and entry.digest != access_ledger.credentials_digest(user.pk):
            if user.has_usable_password():
                locked_out.append(user.username)
            removed = actions.replace_credentials(user, None)
            record(actor, "member.reset-password", user.username, authenticators=removed)
    return locked_out
