"""Text that people type, and that can be destroyed."""

from functools import cached_property

from django.db import models

from apeportal.storage import store
from apeportal.storage.cipher import Damaged
from apeportal.workspaces.models import Workspace, WorkspaceModel


class Note(WorkspaceModel):
    """Free text that could name a person. Like a log, it is encrypted in the log store, and can be destroyed."""

    blob = models.TextField()
    key = models.BinaryField(null=True)

    class Meta:
        db_table = "retention_note"

    @classmethod
    def write(cls, workspace: Workspace, text: str) -> "Note":
        blob, key = store.put(text.encode(errors="replace"))
        return cls.objects.create(workspace=workspace, blob=blob, key=key)

    def read(self) -> str:
        return store.get(self.blob, self.key).decode() if self.key else ""

    @cached_property
    def text(self) -> str:
        """The text, or a placeholder if the log store has lost it, so that a page still opens."""
        try:
            return self.read()
        except Damaged:
            return "(lost from the log store)"

    def destroy(self) -> None:
        store.delete(self.blob)
        self.key = None
        self.save()
