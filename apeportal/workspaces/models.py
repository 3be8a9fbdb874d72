import uuid
from typing import Any, ClassVar, Self, TypeVar

import pgtrigger
from django.db import models

from apeportal.db.bulk import Among
from apeportal.db.prepared import execute
from apeportal.errors import NotFound

Row = TypeVar("Row", bound=models.Model)


class Workspace(models.Model):
    uuid = models.UUIDField(default=uuid.uuid4, unique=True, editable=False)
    name = models.SlugField(unique=True)
    is_demo = models.BooleanField(default=False)
    # Counts every change to what the workspace holds. Revisions are readings of this clock.
    clock = models.BigIntegerField(default=0)
    # The last change that could alter any verdict, such as a new policy.
    revision = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def named(cls, name: str) -> "Workspace":
        try:
            return cls.objects.get(name=name)
        except cls.DoesNotExist:
            raise NotFound(f"There is no workspace {name!r}. `apeportal workspace add` makes one.") from None

    def tick(self) -> int:
        """Advances the clock and returns it. Call it under the write lock, which keeps the readings in order."""
        tick = "UPDATE workspaces_workspace SET clock = clock + 1 WHERE id = %s RETURNING clock"
        ((self.clock,),) = execute(tick, [self.pk])
        return self.clock

    def revise(self) -> None:
        """Make every verdict in the workspace stale."""
        self.revision = self.tick()
        self.save(update_fields=["revision"])


class Identity(models.Model):
    """One row: the label that ties this database to its log store and its root secret."""

    portal = models.UUIDField()
    store = models.UUIDField()
    proof = models.TextField()


class Scoped(models.QuerySet[Row]):
    def of(self, workspace: Workspace) -> Self:
        """The rows of this workspace. Every query is scoped this way."""
        return self.filter(workspace_id=workspace.pk)

    def find(self, **lookup: Any) -> Row:
        """As `get`, but a missing row is refused with `NotFound`."""
        try:
            return self.get(**lookup)
        except self.model.DoesNotExist:  # type: ignore[attr-defined]
            raise NotFound(f"This workspace has no such {self.model._meta.verbose_name}.") from None


class WorkspaceModel(models.Model):
    # Workspaces are never deleted, and checking the key would cost every imported row a query.
    workspace = models.ForeignKey(Workspace, models.PROTECT, related_name="+", db_constraint=False, db_index=False)

    objects: ClassVar = Scoped.as_manager()

    class Meta:
        abstract = True


class DigestField(models.CharField):
    """Lower-case hex, compared bytewise so that a prefix search uses the index."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options.update(max_length=128, db_collation="C")
        super().__init__(*args, **options)


DigestField.register_lookup(Among)
models.TextField.register_lookup(Among)


def append_only() -> list[pgtrigger.Trigger]:
    """Triggers that refuse to update, delete or truncate a table's rows."""
    return [
        pgtrigger.Protect(name="append_only", operation=pgtrigger.Update | pgtrigger.Delete),
        pgtrigger.Trigger(
            name="no_truncate",
            when=pgtrigger.Before,
            operation=pgtrigger.Truncate,
            level=pgtrigger.Statement,
            func="RAISE EXCEPTION 'pgtrigger: this table is append-only';",
        ),
    ]
