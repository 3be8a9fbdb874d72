"""What compliance officers do with a request: one proposes, another approves, and a job carries it out."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from uuid import UUID

from django.utils import timezone

from apeportal.accounts.credentials import PasskeyAnswer, confirm
from apeportal.core.batching import batches, in_batches
from apeportal.db.locks import writing
from apeportal.errors import Conflict, Forbidden, Invalid, NotFound, Refusal
from apeportal.jobs.exports import STOPS_EXPORTS
from apeportal.jobs.models import Job
from apeportal.jobs.runner import start_job
from apeportal.notices.actions import notify
from apeportal.notices.models import Topic
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats.values import Json
from evidence.records.logs import analyse
from evidence.records.models import ERASED, Log, Note
from reviews.retention import ledger
from reviews.retention.deletion import destroy
from reviews.retention.erasure.grounds import legal_wording
from reviews.retention.erasure.mentions import replace
from reviews.retention.erasure.preview import Preview, is_large, preview, recount
from reviews.retention.erasure.redaction import KINDS, redact
from reviews.retention.erasure.search import (
    add_items,
    add_session_items,
    announce,
    keep_rest_of_sessions,
    reopen,
    session_items,
    start_search,
)
from reviews.retention.erasure.spellings import read_terms
from reviews.retention.erasure.tasks import carry_out
from reviews.retention.erasure.unlisted import unlisted_session_logs
from reviews.retention.inputs import read_digests, read_reason, write_reason
from reviews.retention.keeping_ledger import note_request
from reviews.retention.models import Erasure, Item, Restriction
from reviews.retention.restrictions import impose, lift_for_request

State = Erasure.State
MOST_EXTRA_MONTHS = 2
OLDEST_REQUEST = timedelta(days=3650)
REMINDER = timedelta(days=7)
# A choice to redact is tried at once, for this many logs. The rest are tried when the request runs.
TRIED_REDACTIONS = 10
# If picked logs have more than this many others in their sessions, a job reads those.
READ_AT_ONCE = 100
FOR_SESSION = (Item.Source.SESSION, Item.Source.CLAIM)


@contextlib.contextmanager
def changing(actor: Actor, erasure: Erasure, *states: State) -> Iterator[None]:
    """Takes the write lock as a compliance officer, and refuses unless the request is in one of these states."""
    with actor.acting(Role.COMPLIANCE):
        erasure.refresh_from_db()
        if erasure.state not in states:
            raise Conflict(f"This request is {erasure.state}, so that cannot be done now.")
        yield


def _require_author(actor: Actor, erasure: Erasure) -> None:
    if actor.person != erasure.author:
        raise Forbidden("Only its author can change a request. Another officer approves or withdraws it.")


def _find_logs(actor: Actor, logs: Sequence[str]) -> list[Log]:
    digests = read_digests(logs, "log", "sha256")
    found = list(Log.objects.of(actor.workspace).filter(digest__in=digests))
    if unknown := set(digests) - {log.digest for log in found}:
        raise NotFound(f"This workspace has no log {min(unknown)}.")
    return found


def _pick(erasure: Erasure, logs: Sequence[Log]) -> None:
    for batch in batches(logs):
        listed = set(erasure.items.filter(log__in=batch).values_list("log", flat=True))
        add_items(erasure, {log: 0 for log in batch if log.pk not in listed}, Item.Source.PICKED)


def _start_count(actor: Actor, erasure: Erasure) -> None:
    """Discards the totals, has a job count a large request again, and saves the request."""
    erasure.tally_json = {}
    if erasure.kind == Erasure.Kind.ERASURE and is_large(erasure):
        erasure.job = start_job(actor, f"Count for request {erasure.pk}", recount, erasure=erasure.pk)
    erasure.save()


def count_again(actor: Actor, erasure: Erasure) -> None:
    with changing(actor, erasure, State.PROPOSED):
        _start_count(actor, erasure)


def propose(
    actor: Actor,
    logs: Sequence[str] = (),
    reason: str = "",
    mentions: Sequence[str] = (),
    kind: str = Erasure.Kind.ERASURE,
    received_on: date | None = None,
    identity_confirmed: bool = False,
) -> Erasure:
    """Opens a request, and starts its search if it needs one. Deletes nothing."""
    actor.require(Role.COMPLIANCE)
    terms = read_terms(mentions)
    picked = _find_logs(actor, logs)
    today = timezone.now().date()
    if not terms and (kind == Erasure.Kind.ACCESS or not logs):
        raise Invalid("Give the person's names or addresses to search for. An erasure can name logs instead.")
    if received_on and not today - OLDEST_REQUEST <= received_on <= today + timedelta(days=1):  # east of UTC
        raise Invalid("The day of receipt lies in the future, or over ten years back.")
    erasure = Erasure(
        workspace=actor.workspace,
        kind=kind,
        state=State.PROPOSED,
        author=actor.person,
        received_on=received_on or today,
        identity_confirmed=identity_confirmed,
    )
    needs_job = bool(terms) or unlisted_session_logs(erasure, picked).count() > len(picked) + READ_AT_ONCE
    rest_of_sessions = [] if needs_job else session_items(erasure, picked)
    with actor.acting(Role.COMPLIANCE):
        erasure.reason = write_reason(actor.workspace, reason)
        erasure.terms = Note.write(actor.workspace, "\n".join(terms)) if terms else None
        erasure.save()
        note_request(actor, erasure)
        _pick(erasure, picked)
        add_session_items(erasure, rest_of_sessions)
        if needs_job:
            start_search(actor, erasure)
        else:
            _start_count(actor, erasure)
            announce(actor, erasure)
    return Erasure.objects.get(pk=erasure.pk)


def search_again(actor: Actor, erasure: Erasure) -> None:
    """Runs the search again. Choices already made are kept."""
    with changing(actor, erasure, State.SEARCHING, State.PROPOSED):
        if not erasure.mentions and erasure.state == State.PROPOSED:
            raise Conflict("This request names logs, and has nothing to search for.")
        for export in erasure.exports():  # it would lack the events that this search finds
            export.destroy()
        start_search(actor, erasure)


def _try_redacting(erasure: Erasure, digests: list[str], kinds: Sequence[str]) -> None:
    if digests and erasure.kind == Erasure.Kind.ACCESS:
        raise Invalid("An access request redacts nothing.")
    for item in erasure.items.filter(log__digest__in=digests[:TRIED_REDACTIONS]).select_related("log"):
        try:
            analyse(item.log, redact, erasure.mentions, kinds)
        except Refusal as refusal:
            raise Invalid(f"Log {item.log.digest[:10]} cannot be redacted. {refusal}") from None


def _choose_for_all(erasure: Erasure, choice: str) -> None:
    erasure.items.update(choice=choice, kept="")
    if choice == Item.Choice.REDACT:  # these have nothing to redact
        erasure.items.filter(source__in=FOR_SESSION, matches=0).update(choice=Item.Choice.KEEP)
    else:
        erasure.events.filter(erased=False).update(choice=choice)


def choose(
    actor: Actor,
    erasure: Erasure,
    choices: Mapping[str, str],
    redacted_kinds: Sequence[str] | None = None,
    add: Sequence[str] = (),
    everything: str = "",
) -> None:
    """Saves what the author wants done with each log and execution.

    `choices` gives erase, redact or keep, by digest or execution id. `everything` gives one for all other logs.
    """
    actor.require(Role.COMPLIANCE)
    _require_author(actor, erasure)
    kinds = erasure.redacted_kinds if redacted_kinds is None else sorted(set(redacted_kinds))
    if not {*choices.values(), everything or Item.Choice.KEEP} <= set(Item.Choice) or not set(kinds) <= set(KINDS):
        raise Invalid(f"A choice is erase, redact or keep, and a kind is one of {', '.join(KINDS)}.")
    executions = {str(pk) for pk in erasure.events.filter(erased=False).values_list("execution", flat=True)}
    event_choices = {name: choice for name, choice in choices.items() if name in executions}
    if Item.Choice.REDACT in event_choices.values():
        raise Invalid("Events that are in no log can be erased or kept, but not redacted.")
    choices = {
        read_digests([name], "log", "sha256")[0]: choice for name, choice in choices.items() if name not in executions
    }
    chosen = {choice: [digest for digest in choices if choices[digest] == choice] for choice in Item.Choice.values}
    if everything == Item.Choice.REDACT:
        others = erasure.items.filter(log__state=Log.State.PRESENT).exclude(log__digest__in=choices)
        others = others.exclude(source__in=FOR_SESSION, matches=0)
        _try_redacting(erasure, list(others.values_list("log__digest", flat=True)[:TRIED_REDACTIONS]), kinds)
    _try_redacting(erasure, chosen[Item.Choice.REDACT], kinds)
    added = _find_logs(actor, add)
    changed = erasure.items.filter(log__digest__in=chosen[Item.Choice.ERASE]).exclude(choice=Item.Choice.ERASE)
    rest_of_sessions = session_items(erasure, added + [item.log for item in changed.select_related("log")])
    with changing(actor, erasure, State.PROPOSED):
        _pick(erasure, added)
        add_session_items(erasure, rest_of_sessions)
        if everything:
            _choose_for_all(erasure, everything)
        for execution, choice in event_choices.items():
            erasure.events.filter(execution=UUID(execution)).update(choice=choice)
        for choice, digests in chosen.items():
            if erasure.items.filter(log__digest__in=digests).update(choice=choice, kept="") < len(digests):
                raise NotFound("One of these logs is not in this request.")
        if not everything:
            keep_rest_of_sessions(erasure, chosen[Item.Choice.KEEP] + chosen[Item.Choice.REDACT], list(choices))
        erasure.redacted_kinds = kinds
        erasure.revision += 1
        for export in erasure.exports():  # it may hold a log that is now left out
            export.destroy()
        _start_count(actor, erasure)
        counts = {choice: len(digests) for choice, digests in chosen.items()}
        record(actor, "erasure.choose", erasure.pk, added=len(add), everything=everything, **counts)


def justify_keeping(actor: Actor, erasure: Erasure, ground: str, review_on: date) -> None:
    """Records why the logs that stay may stay, and when that will be reviewed. Both go into the letter."""
    with changing(actor, erasure, State.PROPOSED, State.INCOMPLETE, State.DONE):
        if erasure.kind != Erasure.Kind.ERASURE:
            raise Conflict("An access request deletes nothing, so it needs no ground for keeping logs.")
        if review_on <= timezone.now().date():
            raise Invalid("Give a review date in the future.")
        if erasure.state == State.PROPOSED:
            _require_author(actor, erasure)
            erasure.revision += 1
        earlier = erasure.keep_ground
        erasure.keep_ground = write_reason(actor.workspace, replace(read_reason(ground), erasure.mentions, ERASED))
        erasure.review_on = review_on
        erasure.review_reminded = False
        if erasure.state == State.PROPOSED and erasure.tally is None:  # a count under way is of the earlier revision
            _start_count(actor, erasure)
        erasure.save()
        note_request(actor, erasure)
        if earlier:
            destroy(actor, ledger.Entry(blobs=[earlier.blob]))
        record(actor, "erasure.keep", erasure.pk, review_on=review_on)


def restrict_logs(actor: Actor, erasure: Erasure) -> int:
    """Restricts the request's logs, but not those kept as perhaps somebody else's. Returns how many were readable."""
    actor.require(Role.COMPLIANCE)
    stored = erasure.items.filter(log__state=Log.State.PRESENT)
    restricted = 0
    for batch in in_batches(stored.exclude(source__in=Item.DOUBTFUL, choice=Item.Choice.KEEP), 2000, "log_id"):
        with changing(actor, erasure, *(state for state in State if state != State.WITHDRAWN)):
            restricted += impose(actor, [Log(pk=item.log_id) for item in batch], Restriction.Cause.OFFICER, erasure)
    return restricted


def _add_to_note(actor: Actor, earlier: Note | None, text: str) -> Note:
    """Returns a note with the earlier note's text and this text, and destroys the earlier one."""
    latest = write_reason(actor.workspace, text)
    if earlier is None:
        return latest
    both = Note.write(actor.workspace, f"{earlier.text}\n{latest.text}".strip())
    destroy(actor, ledger.Entry(blobs=[earlier.blob, latest.blob]))
    return both


def extend(actor: Actor, erasure: Erasure, months: int, reason: str) -> None:
    """Moves the deadline."""
    with changing(actor, erasure, State.SEARCHING, State.PROPOSED):
        if not 0 < months <= MOST_EXTRA_MONTHS - erasure.extra_months:
            raise Invalid(f"A deadline can be extended by {MOST_EXTRA_MONTHS} months in all.")
        erasure.extension_reason = _add_to_note(actor, erasure.extension_reason, reason)
        erasure.extra_months += months
        erasure.reminded = False
        erasure.save()
        record(actor, "erasure.extend", erasure.pk, due_on=erasure.due_on)


def approve(
    actor: Actor, erasure: Erasure, credential: str | PasskeyAnswer, basis: int | None, floor_ground: str = ""
) -> None:
    """Marks what the approver saw as going, and starts the job that deletes it. `basis` is that of their preview."""
    actor.require(Role.COMPLIANCE)
    if actor.person == erasure.author:
        raise Forbidden("A second compliance officer must approve your request.")
    approver = confirm(actor, credential)
    if erasure.kind != Erasure.Kind.ERASURE:
        raise Conflict("An access request deletes nothing, and needs no approval.")
    if basis is None:
        raise Invalid("Give the `basis` of the request as you read it, so that only what you saw is deleted.")
    erasure.refresh_from_db()
    revision = erasure.revision
    seen = preview(erasure)  # outside the lock: a hold that comes meanwhile is checked as each log is deleted
    with changing(actor, erasure, State.PROPOSED):
        if seen.basis == basis and erasure.revision == revision:
            _take_ground(actor, erasure, floor_ground)
            _mark_approved(erasure, seen)
            erasure.state = State.RUNNING
            erasure.approver = approver
            erasure.basis = basis
            erasure.revision += 1
            erasure.tally_json = {}
            _start_run(actor, erasure)
            record(actor, "erasure.approve", erasure.pk, basis=basis, ground=erasure.cited_ground)
            return
        _start_count(actor, erasure)  # the totals of a large request are out of date too
    raise Conflict("What would be deleted has changed since you read this request. Nothing was deleted. Read it again.")


def _take_ground(actor: Actor, erasure: Erasure, ground: str) -> None:
    """Notes this approval's legal ground, if any. An earlier one stays on record, but no longer counts."""
    erasure.cited_ground = ""
    if not ground.strip():
        return
    ground = read_reason(ground)
    erasure.cited_ground = legal_wording(ground, erasure.mentions)
    erasure.floor_ground = _add_to_note(actor, erasure.floor_ground, replace(ground, erasure.mentions, ERASED))


def _mark_approved(erasure: Erasure, seen: Preview) -> None:
    for items, by_keeper in ((erasure.items, seen.items), (erasure.events, seen.events)):
        for keeper, ids in by_keeper.items():
            goes = keeper is None or (keeper == Item.Kept.FLOOR and bool(erasure.cited_ground))
            for batch in batches(ids, 5000):
                items.filter(pk__in=batch).update(approved=goes, kept="" if goes else keeper)
        items.filter(choice=Item.Choice.KEEP, kept="").update(kept=Item.Kept.CHOICE)
    erasure.trace_blobs += seen.new_files


def resume(actor: Actor, erasure: Erasure) -> None:
    """Brings a waiting request back before its time, to give a ground for young logs or to keep them for good."""
    with changing(actor, erasure, State.INCOMPLETE):
        if not erasure.waiting:
            raise Conflict("This request waits for no hold and no six-month period.")
        reopen(actor, erasure)


def mark_incomplete(job: Job) -> None:
    """Runs when an erasure's job has failed."""
    Erasure.objects.filter(job=job, state=State.RUNNING).update(state=State.INCOMPLETE)


def _start_run(actor: Actor, erasure: Erasure, *, retry: bool = False) -> None:
    arguments: Json = {"erasure": erasure.pk, "retry": retry, STOPS_EXPORTS: True}
    title = f"Erasure request {erasure.pk}"
    erasure.job = start_job(actor, title, carry_out, cancellable=False, on_failure=mark_incomplete, **arguments)
    erasure.save()


def check_again(actor: Actor, erasure: Erasure) -> None:
    """Retries what failed, and reaches copies that have been found since."""
    with changing(actor, erasure, State.INCOMPLETE, State.DONE):
        if erasure.kind != Erasure.Kind.ERASURE:
            raise Conflict("An access request deletes nothing.")
        erasure.state = State.RUNNING
        _start_run(actor, erasure, retry=True)
        record(actor, "erasure.retry", erasure.pk)


def close(actor: Actor, erasure: Erasure, *, answered: bool = False) -> None:
    """Withdraws a request, or ends an access request that was answered. Its terms, reasons and export are destroyed."""
    states = [State.PROPOSED] if answered else [State.PROPOSED, State.SEARCHING, State.INCOMPLETE]
    with changing(actor, erasure, *states):
        if erasure.state == State.INCOMPLETE and not erasure.waiting:
            raise Conflict("This request has been approved, and is being carried out.")
        if answered and erasure.kind != Erasure.Kind.ACCESS:
            raise Conflict("An erasure request ends when it has run.")
        Job.objects.filter(pk=erasure.job_id or 0, state__in=Job.UNFINISHED).update(
            state=Job.State.CANCELLED, finished_at=timezone.now()
        )
        state = State.DONE if answered else State.WITHDRAWN
        if not answered:
            lift_for_request(actor, erasure)
        note_request(actor, erasure, has_ended=True)
        blobs = erasure.private_blobs()
        if erasure.keep_ground and not erasure.receipt:  # once it has run, the letter quotes that ground
            blobs.append(erasure.keep_ground.blob)
        destroy(actor, ledger.Entry(request=erasure.uuid, blobs=blobs, ends_as=state))
        Erasure.objects.filter(pk=erasure.pk).update(state=state, waiting=False, revision=erasure.revision + 1)
        record(actor, "erasure.answer" if answered else "erasure.withdraw", erasure.pk)


def remind(workspace: Workspace) -> None:
    """Tells the officers a week before each deadline, and on each review date."""
    requests = Erasure.objects.of(workspace)
    today = timezone.now().date()
    for erasure in requests.filter(reminded=False, waiting=False, returned_at=None).exclude(state__in=Erasure.CLOSED):
        if erasure.due_on - REMINDER <= today:
            with writing(workspace):
                requests.filter(pk=erasure.pk).update(reminded=True)
                title = f"{erasure.kind.capitalize()} request {erasure.pk} is due on {erasure.due_on}"
                notify(workspace, Topic.RETENTION, title, f"It is {erasure.state}.", erasure.get_absolute_url())
    for erasure in requests.filter(review_reminded=False, review_on__lte=today).exclude(state=State.WITHDRAWN):
        with writing(workspace):
            requests.filter(pk=erasure.pk).update(review_reminded=True)
            title = f"The logs kept under erasure request {erasure.pk} are due for review"
            notify(workspace, Topic.RETENTION, title, "", erasure.get_absolute_url())
