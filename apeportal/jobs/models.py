from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models, transaction
from django.utils import timezone

from apeportal.storage import store
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import WorkspaceModel

MOST_ATTEMPTS = 5
GIVEN_UP = (
    f"It was interrupted {MOST_ATTEMPTS} times, and is not tried again. Its worker may have run out of memory, or the "
    "database may have refused it. The server's log may say which."
)


class Cancelled(Exception):
    pass


class Job(WorkspaceModel):
    """One long task. Its arguments and result hold ids and counts, never log text."""

    class State(models.TextChoices):
        WAITING = "waiting"
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"
        CANCELLED = "cancelled"

    UNFINISHED = (State.WAITING, State.RUNNING)

    title = models.TextField()
    # The name in `names.FUNCTIONS` of what does the job. It may run again after a crash, so it is idempotent.
    function = models.TextField()
    arguments = models.JSONField(default=dict)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    # The patterns that its user was limited to. It sees no more than those. Null for no limit.
    repositories = ArrayField(models.TextField(), null=True)
    state = models.TextField(choices=State, default=State.WAITING)
    # The name of a function to call if the job fails. The job's own code may never get that far.
    on_failure = models.TextField(blank=True, db_default="")
    # How often it has been started.
    attempts = models.IntegerField(db_default=0)
    cancellable = models.BooleanField(default=True)
    done = models.BigIntegerField(default=0)
    total = models.BigIntegerField(null=True)
    result = models.JSONField(default=dict)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    finished_at = models.DateTimeField(null=True)
    # When the export that it stored was destroyed.
    export_removed_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index("workspace", "state", name="job_state")]

    @property
    def actor(self) -> Actor:
        return Actor.on_behalf(self.workspace, self.user)

    @property
    def is_finished(self) -> bool:
        return self.state not in self.UNFINISHED

    @property
    def is_given_up(self) -> bool:
        return self.error == GIVEN_UP

    def progress(self, done: int, total: int | None = None) -> None:
        """Also the point at which a cancelled job stops."""
        self.done, self.total = done, total or self.total
        if not Job.objects.filter(pk=self.pk, state=self.State.RUNNING).update(done=self.done, total=self.total):
            raise Cancelled


class Part(WorkspaceModel):
    """A share of some work, on offer to any worker until its result has been collected."""

    whole = models.UUIDField()
    function = models.TextField()
    share = models.JSONField()
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    is_done = models.BooleanField(default=False)
    result = models.JSONField(null=True)


class Routine(WorkspaceModel):
    """How some scheduled work last went."""

    function = models.TextField()
    # The registry, forge or channel that it was for, if any.
    row_id = models.BigIntegerField(default=0)
    queue = models.TextField()
    started_at = models.DateTimeField(default=timezone.now)
    # Runs in a row that began and never ended, the current one included.
    unfinished_runs = models.IntegerField(default=0)
    error = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "function", "row_id", name="routine_once")]


class JobFile(WorkspaceModel):
    """A job's input or output, encrypted in the log store."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="files")
    name = models.TextField()
    size = models.BigIntegerField()
    blob = models.TextField()
    key = models.BinaryField()
    # Digests of the logs whose text it holds. Deleting one of them destroys this file.
    logs = ArrayField(models.TextField(), default=list)
    # Whether it is a piece of its job's export. See `apeportal.jobs.exports`.
    is_piece = models.BooleanField(db_default=False)

    class Meta:
        verbose_name = "file"

    @classmethod
    def keep(
        cls, job: Job, name: str, data: bytes, logs: list[str] | None = None, *, is_piece: bool = False
    ) -> "JobFile":
        blob, key = store.put(data)
        return cls.objects.create(
            workspace=job.workspace,
            job=job,
            name=name,
            size=len(data),
            blob=blob,
            key=key,
            logs=logs or [],
            is_piece=is_piece,
        )

    def read(self) -> bytes:
        return store.get(self.blob, self.key)

    def destroy(self) -> None:
        """Removes the file from the store and the database. A piece of an export takes the other pieces with it."""
        if self.is_piece:
            files = JobFile.objects.filter(job=self.job_id, is_piece=True)
        else:
            files = JobFile.objects.filter(pk=self.pk)
        blobs = dict(files.values_list("pk", "blob"))
        for blob in blobs.values():
            store.delete(blob)
        with transaction.atomic():
            files.filter(pk__in=blobs).delete()
            if self.is_piece and blobs:
                Job.objects.filter(pk=self.job_id).update(export_removed_at=timezone.now())
