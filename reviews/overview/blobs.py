"""The rows that own files in the log store. Each names its file in a field called `blob`, and has its `key`."""

from collections.abc import Iterator
from dataclasses import dataclass

from django.apps import apps
from django.db.models import Model, QuerySet

from apeportal.batching import in_batches
from apeportal.vault import store
from apeportal.vault.cipher import Damaged
from evidence.records.models import Log


def blob_models() -> list[type[Model]]:
    return [model for model in apps.get_models() if any(field.name == "blob" for field in model._meta.fields)]


def _owning(rows: QuerySet) -> QuerySet:
    """A row gives its file up by forgetting the key. A log that is present has not, even if its key is lost."""
    return rows.filter(state=Log.State.PRESENT) if rows.model is Log else rows.exclude(blob="").exclude(key=None)


@dataclass(frozen=True)
class OwnedBlob:
    model: type[Model]
    pk: int
    blob: str
    key: bytes

    def row(self) -> QuerySet:
        """Empty once the row has given the file up."""
        return _owning(self.model._base_manager.filter(pk=self.pk, blob=self.blob))

    @property
    def description(self) -> str:
        if self.model is Log:
            return f"log {Log.objects.get(pk=self.pk).digest} ({self.blob})"
        return f"{self.model._meta.verbose_name} {self.pk} ({self.blob})"

    def is_lost(self) -> bool:
        try:
            store.get(self.blob, self.key)
        except (Damaged, ValueError):
            return self.row().exists()
        return False


def blobs_of(rows: QuerySet) -> Iterator[OwnedBlob]:
    for batch in in_batches(_owning(rows).only("blob", "key")):
        for row in batch:
            yield OwnedBlob(rows.model, row.pk, row.blob, bytes(row.key or b""))


def owned_blobs() -> Iterator[OwnedBlob]:
    for model in blob_models():
        yield from blobs_of(model._base_manager.all())
