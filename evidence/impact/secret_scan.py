"""The kinds of secrets and personal data that an incident's sessions saw. No value is kept."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import chain

from apeportal.core.batching import in_batches
from apeportal.errors import Refusal
from apeportal.jobs.models import Job
from apeportal.jobs.runner import start_job
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor
from evidence.findings.personal_data import PERSONAL_KINDS
from evidence.formats.values import Json
from evidence.impact.models import Incident
from evidence.impact.passages import sensitive_in
from evidence.impact.saved_searches import RESPONDERS, rerun
from evidence.records.logs import analyse
from evidence.records.models import Log
from evidence.records.sessions import whole_sessions

EXAMPLES = 10


@dataclass
class Seen:
    """One kind of secret or personal data."""

    # Hashes of the values, only to count them.
    values: set[bytes] = field(default_factory=set)
    # By log, the first event that shows one.
    places: dict[str, int] = field(default_factory=dict)


@dataclass
class SensitiveKind:
    kind: str
    # How many different values were seen, and in how many logs.
    distinct: int
    logs: int
    # Pairs of a log's digest and an event's number.
    examples: list[tuple[str, int]]


@dataclass
class SecretScan:
    """What a scan found. Its job stores this as its result."""

    read: int = 0
    unread: int = 0
    # The kinds of secrets.
    kinds: list[SensitiveKind] = field(default_factory=list)
    personal_data: list[SensitiveKind] = field(default_factory=list)


def start_secret_scan(actor: Actor, incident: Incident) -> None:
    with actor.acting(*RESPONDERS):
        title = f"Secrets and personal data in incident {incident.pk}"
        incident.secrets_job = start_job(actor, title, list_secrets, incident=incident.pk)
        incident.save(update_fields=["secrets_job"])
        record(actor, "incident.scan", incident.pk)


def _sessions(job: Job, incident: Incident) -> Iterator[Log]:
    """Every log of the hits' sessions, each once."""
    logs = Log.objects.of(job.workspace)
    given: set[int] = set()
    done = 0
    total = incident.matches.count()
    for matches in in_batches(incident.matches.all()):
        job.progress(done, total)
        hit = logs.filter(digest__in=set(chain.from_iterable(match.logs for match in matches)))
        ids = set(whole_sessions(job.workspace, hit).values_list("pk", flat=True)) - given
        yield from logs.filter(pk__in=ids).order_by("pk")
        given |= ids
        done += len(matches)


def list_secrets(job: Job) -> Json:
    """The job that reads the sessions of an incident's hits, and returns a `SecretScan`."""
    incident = Incident.objects.get(pk=job.arguments["incident"])
    rerun(incident.search)
    kinds: dict[str, Seen] = defaultdict(Seen)
    scan = SecretScan()
    for log in _sessions(job, incident):
        try:
            found = None if log.restricted else analyse(log, sensitive_in)
        except Refusal:
            found = None
        if found is None:
            scan.unread += 1
            continue
        scan.read += 1
        for kind, sensitive in found.items():
            kinds[kind].places[log.digest] = sensitive.first_event
            kinds[kind].values |= sensitive.values
    for kind, seen in sorted(kinds.items()):
        entry = SensitiveKind(
            kind=PERSONAL_KINDS.get(kind, kind),
            distinct=len(seen.values),
            logs=len(seen.places),
            examples=list(seen.places.items())[:EXAMPLES],
        )
        if kind in PERSONAL_KINDS:
            scan.personal_data.append(entry)
        else:
            scan.kinds.append(entry)
    return asdict(scan)
