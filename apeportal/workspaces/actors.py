"""Who is acting, where, and with which rights."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from django.db import models

from apeportal.db.locks import writing
from apeportal.db.sight import Sight, seeing
from apeportal.errors import Forbidden, WholeWorkspace

if TYPE_CHECKING:  # apps name roles before any model can be loaded
    from apeportal.accounts.models import User
    from apeportal.workspaces.models import Workspace


class Role(models.TextChoices):
    REVIEWER = "reviewer"
    AUDITOR = "auditor"
    COMPLIANCE = "compliance"
    COLLECTOR = "collector"
    ADMIN = "admin"


READERS = (Role.REVIEWER, Role.AUDITOR, Role.COMPLIANCE, Role.ADMIN)
# The readers whose work goes beyond single reviews. Their menu is the longer one.
SUPERVISORS = (Role.AUDITOR, Role.COMPLIANCE, Role.ADMIN)


@dataclass
class Acts:
    """Counts an actor's finished acts, and carries a check for the next one. Forms use both."""

    done: int = 0
    # The next act calls this once it has the write lock. It refuses by raising.
    precondition: Callable[[], None] | None = None


@dataclass(frozen=True)
class Actor:
    workspace: "Workspace"
    roles: frozenset[str]
    via: Literal["page", "token", "command", "portal"]
    user: "User | None" = None
    # The repository patterns of each role that is limited. Any other holds throughout the workspace.
    limits: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)
    # The id of a session that they are reading as its owner.
    own_session: int | None = None
    acts: Acts = field(default_factory=Acts, compare=False, repr=False)

    @classmethod
    def operator(cls, workspace: "Workspace") -> "Actor":
        """Someone at the command line. They hold every role but are nobody, so they can approve nothing."""
        return cls(workspace, frozenset(Role), "command")

    @classmethod
    def portal(cls, workspace: "Workspace") -> "Actor":
        """The portal's own scheduled work."""
        return cls(workspace, frozenset(Role), "portal")

    @classmethod
    def on_behalf(cls, workspace: "Workspace", user: "User | None") -> "Actor":
        """Background work that someone started. Their right to act was checked then."""
        return cls(workspace, frozenset(Role), "portal", user)

    @property
    def name(self) -> str:
        return self.user.username if self.user else f"({self.via})"

    @property
    def person(self) -> "User":
        if self.user is None:
            raise Forbidden("Only a signed-in person can do this.")
        return self.user

    def may(self, *roles: str) -> bool:
        """Whether the actor has any one of the roles, in any repository. With none named, any member may.

        What only an admin can do is about the whole workspace, and could lift a limit. So a limited admin may not.
        """
        if roles == (Role.ADMIN,) and Role.ADMIN in self.limits:
            return False
        return not roles or not self.roles.isdisjoint(roles)

    def require(self, *roles: str) -> None:
        if self.may(*roles):
            return
        if self.roles.isdisjoint(roles):
            raise Forbidden(f"This needs the {' or '.join(roles)} role in workspace {self.workspace}.")
        raise WholeWorkspace

    def limit(self, *roles: str) -> tuple[str, ...] | None:
        """The patterns within which they have one of the roles or, with none named, any role. None for no limit."""
        held = self.roles.intersection(roles or self.roles)
        if not self.limits or not held <= self.limits.keys():
            return None
        return tuple(sorted({pattern for role in held for pattern in self.limits[role]}))

    @property
    def is_reader(self) -> bool:
        return self.may(*READERS)

    def may_everywhere(self, *roles: str) -> bool:
        return self.may(*roles) and self.limit(*roles) is None

    def may_wherever_they_read(self, *roles: str) -> bool:
        """For what a page shows only to these roles, among rows that any of the actor's roles lets them see."""
        return self.may(*roles) and self.limit(*roles) == self.limit(*READERS)

    def require_everywhere(self, *roles: str) -> None:
        self.require(*roles)
        if self.limit(*roles) is not None:
            raise WholeWorkspace

    def sight(self, *roles: str) -> Sight | None:
        """What they see on a page or call that admits these roles. None if that is everything."""
        is_intake = Role.COLLECTOR in roles and Role.REVIEWER not in roles  # it answers only about what was sent
        if not self.limits or is_intake:
            return None
        reading = [role for role in READERS if role in self.roles and role in (roles or READERS)]
        if (limit := self.limit(*reading)) is None:
            return None
        from apeportal.wiring import sight_of  # which imports this module

        return sight_of(self.workspace, limit)

    def may_on(self, rows: Collection[models.Model], *roles: str) -> bool:
        """Whether they have one of the roles for all these rows, which are of one model."""
        if not self.may(*roles):
            return False
        if not rows or (sight := self.sight(*roles)) is None:
            return True
        ids = {row.pk for row in rows}
        with seeing(sight):
            return type(next(iter(rows)))._default_manager.filter(pk__in=ids).count() == len(ids)

    def require_on(self, rows: Collection[models.Model], *roles: str) -> None:
        self.require(*roles)
        if not self.may_on(rows, *roles):
            patterns = ", ".join(self.limit(*roles) or ())
            raise Forbidden(f"Your role is limited to {patterns}, and this reaches beyond that.")

    @contextlib.contextmanager
    def acting(self, *roles: str, on: Collection[models.Model] | None = None) -> Iterator[None]:
        """Requires one of the roles, then runs the block as one transaction under the workspace's write lock.

        A limited role serves only for an act that says which rows it is `on`, if any, and must cover those.
        """
        if on is not None:
            self.require_on(on, *roles)
        elif roles:
            self.require_everywhere(*roles)
        with writing(self.workspace):
            if precondition := self.acts.precondition:
                self.acts.precondition = None
                precondition()
            yield
        self.acts.done += 1
