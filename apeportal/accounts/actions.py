"""Adding and changing people, their passwords and API tokens, and workspaces."""

import hashlib
import secrets
from collections.abc import Iterable
from datetime import timedelta

from allauth.mfa.models import Authenticator
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.db.models import QuerySet
from django.utils import timezone

from apeportal.accounts import access_ledger
from apeportal.accounts.models import Membership, Token, User, full_admins
from apeportal.errors import Conflict, Forbidden, Invalid, NotFound
from apeportal.trail.chain import record
from apeportal.wiring import apply_rights, read_limit
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace

DEFAULT_DAYS = 365
MOST_DAYS = 730
LONGEST_LABEL = 100
# How long after its end a token is still pointed out.
POINTED_OUT_FOR = timedelta(days=7)


def _validate(row: models.Model) -> None:
    try:
        row.full_clean(exclude=["password"])
    except ValidationError as error:
        raise Invalid(" ".join(error.messages)) from None


def replace_credentials(user: User, password: str | None, *, issued: bool = False) -> int:
    """Sets a new password, removes the passkeys and one-time codes, and returns how many of those went.

    Sessions are bound to the password's hash, so they end too. Even an unusable password has a new hash each time.
    """
    if password is not None:
        try:
            validate_password(password, user)
        except ValidationError as error:
            raise Invalid(" ".join(error.messages)) from None
    user.set_password(password)
    user.issued_password = user.password if issued and password else ""
    user.save(update_fields=["password", "issued_password"])
    removed, _ = Authenticator.objects.filter(user=user).delete()
    return removed


def _lock_account(user: User) -> None:
    """Locks the user's row. An account spans workspaces, so one workspace's write lock does not cover it."""
    user.refresh_from_db(from_queryset=User.objects.select_for_update(no_key=True))


def close_if_unused(user: User) -> None:
    """Removes every way into an account that belongs to no workspace. The row stays, since sign-offs name it."""
    _lock_account(user)
    if not user.memberships.exists():
        replace_credentials(user, None)


def add_workspace(name: str, *, is_demo: bool = False) -> Workspace:
    workspace = Workspace(name=name, is_demo=is_demo)
    _validate(workspace)
    with transaction.atomic():
        workspace.save()
        record(Actor.operator(workspace), "workspace.add", name)
    return workspace


def _read_limit(roles: list[str], repositories: Iterable[str]) -> list[str]:
    if (limit := read_limit(repositories)) and not roles:
        raise Invalid("Repositories limit the person's own roles, and they have none. Give one, or no repository.")
    return limit


def limit_in_trail(member: Membership) -> dict[str, list[str]]:
    return {"repositories": member.repositories} if member.repositories else {}


def add_member(
    actor: Actor,
    name: str,
    email: str,
    roles: Iterable[str],
    password: str | None,
    aliases: Iterable[str] = (),
    repositories: Iterable[str] = (),
) -> Membership:
    """Adds a person to the workspace, with a new account if they have none.

    Someone who belongs to another workspace keeps their password, and someone who was removed from all gets this one. A
    password that is issued through a page must be changed at the first sign-in.
    """
    with actor.acting(Role.ADMIN):
        user = User.objects.filter(username__iexact=name).first()
        if user is None:
            _require_unused_email(email)
            user = User(username=name, email=email.lower())
            _validate(user)
            user.save()
        elif user.memberships.filter(workspace=actor.workspace).exists():
            raise Conflict(f"{name} is already a member of workspace {actor.workspace}.")
        elif user.email != email.lower():
            raise Conflict(f"The name {name} is taken by an account with another e-mail address.")
        _lock_account(user)
        if not user.memberships.exists():
            replace_credentials(user, password, issued=actor.via == "page")
        member = Membership(workspace=actor.workspace, user=user, roles=sorted(set(roles)), aliases=list(aliases))
        member.repositories = _read_limit(member.roles, repositories)
        member.save()
        record(actor, "member.add", user.username, roles=member.roles, **limit_in_trail(member))
        if user.vouched_at:  # single sign-on would add them again after a restore
            access_ledger.note_member(actor.workspace, member)
    return member


def member_named(workspace: Workspace, name: str) -> Membership:
    member = Membership.objects.of(workspace).filter(user__username__iexact=name).first()
    if member is None:
        raise NotFound(f"Workspace {workspace} has no member {name!r}. `apeportal user add` adds one.")
    return member


def new_password() -> str:
    return secrets.token_hex(10)


def add_first_admin(actor: Actor) -> dict[str, str]:
    """On a portal with no accounts, makes one with every role. Returns the new passwords by name."""
    if User.objects.exists():
        return {}
    password = new_password()
    add_member(actor, "admin", "admin@localhost", Role.values, password)
    return {"admin": password}


def _require_current(member: Membership) -> None:
    """Reads the member again under the lock, since saving a removed member would bring them back."""
    try:
        member.refresh_from_db()
    except Membership.DoesNotExist:
        raise NotFound("They have been removed from this workspace.") from None


def _require_another_admin(actor: Actor, member: Membership) -> None:
    admins = full_admins().filter(workspace=actor.workspace)
    if admins.contains(member) and not admins.exclude(pk=member.pk).exists():
        raise Conflict("This is the workspace's only admin. Make someone else an admin first.")


def _require_admin_of_all_their_workspaces(actor: Actor, member: Membership, remedy: str) -> None:
    """Refuses a change to an account that a workspace shares in which the actor is no admin."""
    administered = full_admins().filter(user=actor.person).values("workspace")
    if member.user.memberships.exclude(workspace__in=administered).exists():
        raise Forbidden(f"They also belong to a workspace where you are not an admin. {remedy}")


def _require_unused_email(email: str) -> None:
    if email and User.objects.filter(email__iexact=email).exists():
        raise Conflict(f"Another account has the address {email}.")


def _change_email(actor: Actor, member: Membership, email: str) -> None:
    """Changes the address. The old one becomes an alias in every workspace, since its work is still theirs."""
    _require_admin_of_all_their_workspaces(actor, member, "Add the address as an alias instead.")
    _require_unused_email(email)
    old = member.user.email
    member.user.email = email
    member.user.save(update_fields=["email"])
    for membership in member.user.memberships.all():
        membership.aliases = list(dict.fromkeys(filter(None, [*membership.aliases, old])))
        membership.save()
    record(actor, "member.change", member.user.username, email=email)


def change_member(
    actor: Actor,
    member: Membership,
    roles: Iterable[str],
    aliases: Iterable[str],
    email: str = "",
    repositories: Iterable[str] | None = None,
) -> None:
    """Without `repositories`, their limit stays as it is."""
    with actor.acting(Role.ADMIN):
        _require_current(member)
        roles = sorted(set(roles))
        limit = _read_limit(roles, member.repositories if repositories is None else repositories)
        if Role.ADMIN not in roles or limit:
            _require_another_admin(actor, member)
        member.roles = roles
        member.repositories = limit
        member.aliases = list(aliases)
        member.save()
        record(
            actor,
            "member.change",
            member.user.username,
            roles=member.roles,
            aliases=member.aliases,
            **limit_in_trail(member),
        )
        access_ledger.note_member(actor.workspace, member)
        apply_rights(actor, member.user)
        if email and email.lower() != member.user.email.lower():
            _change_email(actor, member, email.lower())


def keep_limit(user: User, workspace: Workspace, repositories: list[str]) -> None:
    """Single sign-on may let someone back in, and must then find their limit."""
    _lock_account(user)
    user.former_limits[workspace.name] = repositories
    user.save(update_fields=["former_limits"])


def end_membership(actor: Actor, member: Membership) -> None:
    keep_limit(member.user, actor.workspace, member.repositories)
    member.delete()
    record(actor, "member.remove", member.user.username)
    apply_rights(actor, member.user)
    close_if_unused(member.user)


def remove_member(actor: Actor, member: Membership) -> None:
    """Removes a member with their tokens and claims. If this was their last workspace, their account is closed."""
    with actor.acting(Role.ADMIN):
        _require_current(member)
        _require_another_admin(actor, member)
        end_membership(actor, member)
        access_ledger.note_member(actor.workspace, member)


def reset_password(actor: Actor, member: Membership) -> str:
    """Issues a new password. Passkeys and one-time codes go too, so that someone who lost them can get in."""
    with actor.acting(Role.ADMIN):
        if member.user == actor.user:
            raise Forbidden("Change your own under Password, in the menu.")
        _require_admin_of_all_their_workspaces(actor, member, "Use `apeportal changepassword`.")
        password = new_password()
        removed = replace_credentials(member.user, password, issued=True)
        record(actor, "member.reset-password", member.user.username, authenticators=removed)
    return password


def token_hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def add_token(actor: Actor, member: Membership, label: str = "", days: int = DEFAULT_DAYS) -> str:
    """Makes an API token, and returns its secret. Only the secret's hash is stored."""
    if not 1 <= days <= MOST_DAYS:
        raise Invalid(f"A token lasts from 1 to {MOST_DAYS} days.")
    if len(label) > LONGEST_LABEL:
        raise Invalid(f"A token's label has up to {LONGEST_LABEL} characters.")
    expires_at = timezone.now() + timedelta(days=days)
    secret = "ape_" + secrets.token_urlsafe(32)
    with actor.acting(Role.ADMIN):
        token = Token.objects.create(
            workspace=actor.workspace, member=member, label=label, hash=token_hash(secret), expires_at=expires_at
        )
        record(actor, "token.add", member.user.username, token=token.pk, expires_at=expires_at)
    return secret


def revoke_token(actor: Actor, token_id: int) -> None:
    with actor.acting(Role.ADMIN):
        token = Token.objects.of(actor.workspace).find(pk=token_id)
        token.revoked_at = token.revoked_at or timezone.now()
        token.save()
        record(actor, "token.revoke", token.member.user.username, token=token.pk)
        access_ledger.note_token(actor.workspace, token)


def tokens_of(workspace: Workspace) -> QuerySet[Token]:
    return Token.objects.of(workspace).select_related("member__user").order_by("-pk")


def ending_tokens(workspace: Workspace) -> list[Token]:
    """The tokens that will soon stop working, or lately have. Revoking one takes it off the list."""
    now = timezone.now()
    candidates = tokens_of(workspace).filter(revoked_at=None, expires_at__gt=now - POINTED_OUT_FOR)
    ending = [token for token in candidates if token.is_ending or now - POINTED_OUT_FOR < token.ends_at <= now]
    return sorted(ending, key=lambda token: token.ends_at)


def describe_end(token: Token) -> str:
    name = f"The token “{token.label}”" if token.label else "A token"
    verb: str = token.state
    if verb == "active":
        verb = "lapses" if token.lapses_first else "expires"
    return f"{name} of {token.member.user.username} {verb} on {token.ends_at:%Y-%m-%d}"


class NotIssuedValidator:
    """A password that must be changed cannot be changed to itself."""

    def validate(self, password: str, user: User | None = None) -> None:
        if user and user.must_change_password and user.check_password(password):
            raise ValidationError("An admin has seen this password. Choose another.", code="password_issued")

    def get_help_text(self) -> str:
        return "Your password can’t be one that an admin gave you."
