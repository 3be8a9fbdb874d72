"""Who is acting, where, and with which rights."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from django.db import models

from apeportal.db.locks import writing
from apeportal.errors import Forbidden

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
        """Whether the actor has any one of the roles. With none named, any member may."""
        return not roles or not self.roles.isdisjoint(roles)

    def require(self, *roles: str) -> None:
        if not self.may(*roles):
            raise Forbidden(f"This needs the {' or '.join(roles)} role in workspace {self.workspace}.")

    @contextlib.contextmanager
    def acting(self, *roles: str) -> Iterator[None]:
        """Requires one of the roles, then runs the block as one transaction under the workspace's write lock."""
        self.require(*roles)
        with writing(self.workspace):
            if precondition := self.acts.precondition:
                self.acts.precondition = None
                precondition()
            yield
        self.acts.done += 1
