"""One run of `apeportal attest`: it gathers a commit's logs, uploads them, and signs the statement that cites them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from apeportal.commandline import warn
from apeportal.core.text import printable
from apeportal.errors import Invalid, NotFound, Refusal, Unavailable
from evidence.collector import bindings, entire, git
from evidence.collector.attribution import LONGEST_CALL, SECOND, contributing_sessions
from evidence.collector.authors import agent_named, harness_named, is_program
from evidence.collector.change import change_of, document_of
from evidence.collector.citations import Citation, cite_together
from evidence.collector.masking import Masker, mask_log
from evidence.collector.outbox import Outbox, deliver, open_destination
from evidence.collector.replays import replays_of
from evidence.collector.session_files import companions
from evidence.collector.sessions import snapshot
from evidence.collector.signing import open_signer
from evidence.collector.state import State
from evidence.collector.statement import (
    DEVELOPMENT,
    REVIEW,
    SUPPORT,
    Process,
    cite_change,
    process_statement,
)
from evidence.formats.addresses import repository_name, spellings
from evidence.formats.changes import CUT_NOTES
from evidence.formats.json_records import read_records
from evidence.formats.logs.readers import UNKNOWN_FORMAT, read_log
from evidence.formats.prefixes import prefixes_named
from evidence.formats.statements import NO_AGENT_SESSION
from evidence.formats.values import Json, sha256
from evidence.registries.lookup import make_if_folder
from evidence.registries.protocol import EVIDENCE, LOGS, log_path

# The trailer of Copilot's cloud agent.
CLOUD_LOG = re.compile(r"^Agent-Logs-Url:", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class AttestOptions:
    """The options of `apeportal attest`, whose help describes each one. Contradictions are refused."""

    logs: tuple[Path, ...]
    commit: str | None
    owner: str
    reviewers: tuple[str, ...]
    key: Path | None
    to: str | None
    repository: str
    mask_secrets: bool | None
    from_range: str | None
    each: str | None
    entire: bool
    no_agent: bool
    or_no_agent: bool
    process_type: str
    result: str | None
    change_class: str | None
    ticket: str | None
    order_id: str | None
    pull_request: str | None
    intents: tuple[str, ...]
    summary: str
    requirements: tuple[str, ...]
    context: tuple[Path, ...]
    trace: str
    delegations: Path | None

    def __post_init__(self) -> None:
        if self.no_agent and (self.logs or self.entire or self.from_range or self.each):
            raise Invalid("--no-agent is about one commit, and takes no logs.")
        if self.each and (self.logs or self.commit or self.from_range):
            raise Invalid("--each finds its own commits and logs.")
        if self.from_range and ".." not in self.from_range:
            raise Invalid("--from-range takes BASE..HEAD.")
        if self.process_type != DEVELOPMENT and not self.logs:
            raise Invalid("A review or support process needs its LOG.")
        if self.process_type == REVIEW and not (self.result and self.change_class):
            raise Invalid("A review needs --result and --change-class.")
        if self.process_type == SUPPORT and not (self.ticket and self.owner):
            raise Invalid("A support process needs --ticket and --owner.")


@dataclass(frozen=True)
class Attested:
    """One signed statement. The fields are those of the command's JSON."""

    evidence: str
    commit: str | None
    type: str
    logs: list[str]


@dataclass(frozen=True)
class Skipped:
    commit: str
    reason: str


@dataclass
class Work:
    """What is known of how a commit, and those that it replaces, came to be."""

    logs: list[Citation] = field(default_factory=list)
    # The commits that name an agent and have no log.
    unlogged: list[git.Commit] = field(default_factory=list)
    # The commits of a range that have no log, and name no agent.
    without_session: list[git.Commit] = field(default_factory=list)

    def add_without_logs(self, commit: git.Commit) -> None:
        if agent_named(commit):
            warn(f"Commit {commit.id[:10]} names an agent, and its log is unavailable. The gate will escalate it.")
            self.unlogged.append(commit)
        elif not git.is_clean_merge(commit):
            self.without_session.append(commit)

    @property
    def has_agent(self) -> bool:
        return bool(self.logs or self.unlogged)


def _custom_fields(options: AttestOptions) -> Json:
    custom = {
        "requirements": [{"issue": url} for url in options.requirements],
        "changeProfile": options.change_class and {"classification": options.change_class},
        "ticket": options.ticket,
        "orderId": options.order_id,
        "pullRequest": options.pull_request,
    }
    if options.delegations:
        records = read_records(options.delegations.read_bytes())
        if len(records) != 1 or not isinstance(records[0].value, list):
            raise Invalid(f"{options.delegations} is not one JSON list.")
        custom["delegations"] = records[0].value
    return {name: value for name, value in custom.items() if value}


def _people_among(names: Iterable[str]) -> list[str]:
    """Leaves out agents and bots. The CI jobs name a change's author as its reviewer, and a bot oversees nothing."""
    people = []
    for name in map(str.strip, names):
        if is_program(name):
            warn(f"{name} is an agent or a bot, so it is not named as a reviewer.")
        elif name:
            people.append(name)
    return people


def _read_with_companions(path: Path) -> Iterator[bytes]:
    data = path.read_bytes()
    parsed = read_log(data)
    if not data.strip():
        raise Invalid(f"{path} is empty.")
    if parsed.format == UNKNOWN_FORMAT:
        warn(f"{path} is in no known format. It is cited, and a reviewer will be asked to read it.")
    yield data
    for file in companions(path, parsed.session_id):
        yield from file.logs(growing=False)


def _was_running(log: Citation, commit: git.Commit) -> bool:
    """Whether a log that was given by hand can be of this commit's work. One with no times is taken at its word."""
    return not (log.start and log.end) or log.start - SECOND <= commit.authored_at <= log.end + LONGEST_CALL


def _account_for(logs: Sequence[Citation], commit: git.Commit) -> bool:
    """A session that cherry-picks or amends a cloud agent's commit is bound to it, and is not that agent's log."""
    if CLOUD_LOG.search(commit.message):
        return any("copilot" in harness.name for log in logs for harness in log.harnesses)
    return bool(logs)


class Attester:
    def __init__(self, options: AttestOptions) -> None:
        """Opens the destination, and first sends it whatever an earlier run left queued."""
        state = State()
        self.state = state
        self.options = options
        self.repository = state.repository_at(Path.cwd())
        named = options.to or os.environ.get("APEPORTAL_TO")
        url = named or (self.repository and self.repository.to)
        if not url:
            raise Invalid("Give --to, or set APEPORTAL_TO.")
        self.signer = open_signer(options.key, named or "")
        self.custom = _custom_fields(options)
        self.reviewers = _people_among(options.reviewers)
        by_default = self.repository.masks if self.repository else True
        self.masks = by_default if options.mask_secrets is None else options.mask_secrets
        if named:
            make_if_folder(url)
        self.registry = open_destination(state, url, named=bool(named))
        self.outbox = Outbox(state)
        # Set once the registry has failed to answer. From then on everything is queued, in order.
        self.outage = ""
        for problem in self.outbox.send(self.registry.url, named=bool(named)):
            warn(problem)

    def attest_one(self) -> Attested:
        options = self.options
        has_commit = options.commit or options.process_type != SUPPORT
        commit = git.commit_at(options.commit or "HEAD") if has_commit else None
        replaced = git.commits_in(options.from_range) if options.from_range else []
        work = Work(self._upload_logs(self._masked(map(_read_with_companions, options.logs))))
        if commit and options.no_agent:
            self._refuse_if_agent(commit)
        elif commit:
            self._find_logs(work, commit, replaced)
            if not work.has_agent and not options.or_no_agent:
                raise Invalid(f"No session is bound to or recorded for {commit.id[:10]}. Give its logs, or --no-agent.")
        return self._sign(commit, work, replaced)

    def attest_each(self, commit_range: str) -> tuple[list[Attested], list[Skipped]]:
        commits = git.commits_in(commit_range)
        bound = bindings.bound_logs(commits)
        attested = []
        skipped = []
        for commit in commits:
            try:
                work = Work(self._logs_of(commit, bound[commit.id]))
            except (Invalid, NotFound) as refusal:
                warn(str(refusal))
                skipped.append(Skipped(commit.id, str(refusal)))
                continue
            if agent_named(commit) and not _account_for(work.logs, commit):
                work.add_without_logs(commit)
            if work.has_agent or self.options.or_no_agent:
                attested.append(self._sign(commit, work, []))
        return attested, skipped

    def _find_logs(self, work: Work, commit: git.Commit, replaced: list[git.Commit]) -> None:
        """Accounts for the commit and those that it replaces."""
        given = list(work.logs)
        if given and not replaced and not self.options.entire:
            return
        sources = list({source.id: source for source in [*replaced, commit]}.values())
        bound = bindings.bound_logs(sources)
        for source in sources:
            found = self._logs_of(source, bound[source.id])
            work.logs += found
            # A squash adds no work, and its message repeats the trailers of the commits that it replaces.
            is_squash = replaced and source not in replaced and (work.has_agent or not agent_named(source))
            is_given = any(source is commit or _was_running(log, source) for log in given)
            if not (_account_for(found, source) or is_given or is_squash):
                work.add_without_logs(source)

    def _recorded_sessions(self, commit: git.Commit) -> list[Path]:
        return contributing_sessions(self.repository, commit) if self.repository else []

    def _logs_of(self, commit: git.Commit, bound: Sequence[Citation]) -> list[Citation]:
        """The logs bound to a commit, or else the recorded sessions that worked on it; and Entire's if asked."""
        logs = self._brought_here(commit, bound)
        if self.repository and not bound:
            for path in self._recorded_sessions(commit):
                taken = snapshot(self.state, self.repository, path, masks=self.masks)
                logs += self._upload_logs(taken.logs, lacks_file=taken.lacks_file)
        if self.options.entire:
            logs += self._upload_logs(self._masked([transcript] for transcript in entire.transcripts_of(commit)))
        return logs

    def _brought_here(self, commit: git.Commit, bound: Sequence[Citation]) -> list[Citation]:
        """Uploads those of the bound logs that went to another registry, if they were recorded on this machine."""
        places = {log.sha256: self.registry.address(log_path(log.sha256)) for log in bound}
        # Every folder gives a log the same place.
        is_another = self.repository and self.repository.to != self.registry.url
        elsewhere = {log.sha256 for log in bound if is_another or log.uri != places[log.sha256]}
        if self.repository and elsewhere:
            for path in self._recorded_sessions(commit):
                for grown in snapshot(self.state, self.repository, path, masks=self.masks).logs:
                    for digest, data in prefixes_named(grown, elsewhere).items():
                        self._upload(LOGS, data)
                        elsewhere.remove(digest)
        if uri := next((log.uri for log in bound if log.sha256 in elsewhere), ""):
            warn(f"Logs of {commit.id[:10]} went to another registry, which the portal must import: {printable(uri)}")
        return [log if log.sha256 in elsewhere else replace(log, uri=places[log.sha256]) for log in bound]

    def _refuse_if_agent(self, commit: git.Commit) -> None:
        if bindings.bound_logs([commit])[commit.id] or self._recorded_sessions(commit):
            raise Invalid(f"A session was recorded for commit {commit.id[:10]}. Attest it without --no-agent.")
        if line := agent_named(commit):
            raise Invalid(f"Commit {commit.id[:10]} names an agent ({line}). Attest it without --no-agent.")

    def _upload(self, group: str, data: bytes) -> None:
        try:
            if not self.outage and not deliver(self.registry, group, data):
                warn(f"Log {sha256(data)} was erased, and the portal does not take it again.")
        except Unavailable as outage:
            self.outage = str(outage)
        if self.outage:
            self.outbox.put(self.registry.url, group, data)

    def _masked(self, sessions: Iterable[Iterable[bytes]]) -> list[bytes]:
        """The key for placeholders comes from the signer, so that a job that runs again uploads the same bytes."""
        masked = []
        for logs in sessions:
            masker = Masker(self.signer.masking_key)
            masked += [mask_log(log, masker) if self.masks else log for log in logs]
        return masked

    def _upload_logs(self, logs: list[bytes], *, lacks_file: bool = False) -> list[Citation]:
        cited = cite_together(logs, self.registry, lacks_file=lacks_file)
        for data in logs:
            self._upload(LOGS, data)
        return cited

    def _reviewers_of(self, work: Work, commit: git.Commit | None) -> list[str]:
        """The developer counts as a reviewer only of sessions that they attended."""
        if not work.unlogged and not any(log.unattended for log in work.logs):
            return self.reviewers
        developer = spellings(self.options.owner or (commit.email if commit else ""))
        others = [name for name in self.reviewers if developer.isdisjoint(spellings(name))]
        if others != self.reviewers:
            warn("The owner is not named as a reviewer, since nothing shows that they attended every session.")
        return others

    def _sessionless(self, work: Work) -> Json:
        """Each with the owner that it would have if it were attested alone."""
        owner = self.options.owner.strip()
        listed = [
            {"commit": commit.id, "owner": owner if spellings(owner) & spellings(commit.email) else commit.email}
            for commit in work.without_session
        ]
        return {"commitsWithoutSession": listed} if listed and work.has_agent else {}

    def _upload_change(self, commit: git.Commit, replaced: list[git.Commit]) -> Json:
        change = change_of(commit, replaced)
        if change.cut:
            warn(CUT_NOTES[change.cut])
        data = document_of(change, masks=self.masks)
        self._upload(LOGS, data)
        return cite_change(change, data, self.registry) | replays_of(change, commit, replaced)

    def _own_repository(self) -> str:
        return self.signer.repository or git.repository()

    def _sign(self, commit: git.Commit | None, work: Work, replaced: list[git.Commit]) -> Attested:
        """Signs and uploads the statement, and binds the logs to the commit."""
        options = self.options
        logs = list({log.sha256: log for log in work.logs}.values())
        change = {"change": self._upload_change(commit, replaced)} if commit else {}
        process = Process(
            type=options.process_type if work.has_agent else NO_AGENT_SESSION,
            result=options.result or "COMPLETED",
            owner=options.owner.strip(),
            reviewers=self._reviewers_of(work, commit),
            repository=repository_name(options.repository) or (self._own_repository() if commit else ""),
            trace=options.trace,
            context=list(options.context),
            custom=self.custom | change | self._sessionless(work),
            intents=list(options.intents),
            summary=options.summary,
            unlogged={source.id: harness_named(source) for source in work.unlogged},
        )
        envelope = self.signer.sign(process_statement(process, commit, logs, replaced))
        self._upload(EVIDENCE, envelope)
        # A range's logs are not its last commit's: bound to it, they would hide that it has none of its own.
        is_own = options.logs or not (work.unlogged or work.without_session)
        if commit and logs and is_own and process.type == DEVELOPMENT:
            try:
                bindings.bind(commit, logs)
            except Refusal as refusal:
                warn(f"No note was left for a later --from-range. {refusal}")
        return Attested(sha256(envelope), commit.id if commit else None, process.type, [log.sha256 for log in logs])
