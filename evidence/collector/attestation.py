"""One run of `apeportal attest`: it gathers a commit's logs, uploads them, and signs the statement that cites them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from apeportal.commandline import warn
from apeportal.errors import Invalid, NotFound, Refusal, Unavailable
from evidence.collector import bindings, entire, git
from evidence.collector.attribution import agent_named, contributing_sessions, is_program
from evidence.collector.change import change_of, document_of
from evidence.collector.outbox import Outbox, deliver, open_destination
from evidence.collector.sessions import mask_log, read_rows
from evidence.collector.state import State
from evidence.collector.statement import (
    DEVELOPMENT,
    NO_AGENT,
    REVIEW,
    SUPPORT,
    Citation,
    Process,
    cite,
    cite_change,
    process_statement,
)
from evidence.formats import dsse
from evidence.formats.addresses import repository_name
from evidence.formats.changes import CUT_NOTES
from evidence.formats.json_records import read_records
from evidence.formats.keys import PrivateKey
from evidence.formats.logs import gemini
from evidence.formats.logs.readers import UNKNOWN_FORMAT, read_log
from evidence.formats.values import Json, sha256
from evidence.registries.lookup import make_if_folder
from evidence.registries.protocol import EVIDENCE, LOGS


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
    mask_secrets: bool
    from_range: str | None
    each: str | None
    entire: bool
    no_agent: bool
    or_no_agent: bool
    process_type: str
    result: str | None
    change_class: str | None
    ticket: str | None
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


def _signing_key(path: Path | None) -> PrivateKey:
    if path:
        return PrivateKey.from_pem(path.read_bytes())
    pem = os.environb.get(b"APEPORTAL_SIGNING_KEY")
    if not pem:
        raise Invalid("Give --key, or set APEPORTAL_SIGNING_KEY. `apeportal keygen` makes a key.")
    return PrivateKey.from_pem(pem)


def _custom_fields(options: AttestOptions) -> Json:
    custom = {
        "requirements": [{"issue": url} for url in options.requirements],
        "changeProfile": options.change_class and {"classification": options.change_class},
        "ticket": options.ticket,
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


def _subagent_logs(path: Path, session_id: str) -> Iterator[bytes]:
    """Claude Code writes them beside the parent's file or in a folder named like it, and Gemini CLI under its id."""
    nearby = [*path.parent.glob("agent-*.jsonl"), *(path.with_suffix("") / "subagents").rglob("agent-*.jsonl")]
    for child in sorted(nearby):
        data = child.read_bytes()
        if session_id.encode(errors="replace") in data and read_log(data).parent_id == session_id:
            yield data
    for child in sorted(child for child in path.parent.glob("*/*.json*") if child.parent.name == session_id):
        data = child.read_bytes()
        if gemini.parent_in_path(read_log(data), child.absolute().as_posix()):
            yield data


def _read_with_subagents(paths: Iterable[Path]) -> Iterator[bytes]:
    for path in paths:
        data = path.read_bytes()
        parsed = read_log(data)
        if not data.strip():
            raise Invalid(f"{path} is empty.")
        if parsed.format == UNKNOWN_FORMAT:
            warn(f"{path} is in no known format. It is cited, and a reviewer will be asked to read it.")
        yield data
        if parsed.session_id:
            yield from _subagent_logs(path, parsed.session_id)


def _refuse_if_agent_named(commit: git.Commit) -> None:
    if line := agent_named(commit):
        raise Invalid(
            f"Commit {commit.id[:10]} names an agent ({line}), and no session is bound to it. "
            "Give its log, or run `apeportal doctor` where it was made."
        )


class Attester:
    def __init__(self, options: AttestOptions) -> None:
        """Opens the destination, and first sends it whatever an earlier run left queued."""
        state = State()
        self.options = options
        self.repository = state.repository_at(Path.cwd())
        named = options.to or os.environ.get("APEPORTAL_TO")
        url = named or (self.repository and self.repository.to)
        if not url:
            raise Invalid("Give --to, or set APEPORTAL_TO.")
        self.key = _signing_key(options.key)
        self.custom = _custom_fields(options)
        self.reviewers = _people_among(options.reviewers)
        self.masks = options.mask_secrets or bool(self.repository and self.repository.masks)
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
        logs = self._upload_logs(list(_read_with_subagents(options.logs)))
        if commit and options.no_agent:
            self._refuse_if_agent(commit)
        elif commit:
            logs += self._find_logs(commit, replaced, some_given=bool(logs))
            if not logs and not options.or_no_agent:
                raise Invalid(f"No session is bound to or recorded for {commit.id[:10]}. Give its logs, or --no-agent.")
        return self._sign(commit, logs, replaced)

    def attest_each(self, commit_range: str) -> tuple[list[Attested], list[Skipped]]:
        commits = git.commits_in(commit_range)
        bound = bindings.bound_logs(commits)
        attested = []
        skipped = []
        for commit in commits:
            try:
                logs = self._logs_of(commit, bound[commit.id])
                if not logs:
                    _refuse_if_agent_named(commit)
            except (Invalid, NotFound) as refusal:
                warn(str(refusal))
                skipped.append(Skipped(commit.id, str(refusal)))
                continue
            if logs or self.options.or_no_agent:
                attested.append(self._sign(commit, logs, []))
        return attested, skipped

    def _find_logs(self, commit: git.Commit, replaced: list[git.Commit], *, some_given: bool) -> list[Citation]:
        """The logs of the commit, and of those that it replaces."""
        if some_given and not replaced and not self.options.entire:
            return []
        sources = list({source.id: source for source in [*replaced, commit]}.values())
        bound = bindings.bound_logs(sources)
        logs: list[Citation] = []
        without_logs = []
        for source in sources:
            found = self._logs_of(source, bound[source.id])
            logs += found
            if not found:
                without_logs.append(source)
        for source in without_logs:
            # A squash's message repeats the trailers of the commits that it replaces.
            is_squash = logs and source is commit and commit not in replaced
            if not some_given and not is_squash:
                _refuse_if_agent_named(source)
        return logs

    def _recorded_sessions(self, commit: git.Commit) -> list[Path]:
        return contributing_sessions(self.repository, commit) if self.repository else []

    def _logs_of(self, commit: git.Commit, bound: Sequence[Citation]) -> list[Citation]:
        """The logs bound to a commit, or else the recorded sessions that worked on it; and Entire's if asked."""
        found = [] if bound else [read_rows(path) for path in self._recorded_sessions(commit)]
        if self.options.entire:
            found += entire.transcripts_of(commit)
        return [*bound, *self._upload_logs(found)]

    def _refuse_if_agent(self, commit: git.Commit) -> None:
        if bindings.bound_logs([commit])[commit.id] or self._recorded_sessions(commit):
            raise Invalid(f"A session was recorded for commit {commit.id[:10]}. Attest it without --no-agent.")
        _refuse_if_agent_named(commit)

    def _upload(self, group: str, data: bytes) -> None:
        try:
            if not self.outage and not deliver(self.registry, group, data):
                warn(f"Log {sha256(data)} was erased, and the portal does not take it again.")
        except Unavailable as outage:
            self.outage = str(outage)
        if self.outage:
            self.outbox.put(self.registry.url, group, data)

    def _upload_logs(self, logs: Iterable[bytes]) -> list[Citation]:
        cited = []
        for original in logs:
            data = mask_log(original) if self.masks else original
            cited.append(cite(data, self.registry))
            self._upload(LOGS, data)
        return cited

    def _upload_change(self, commit: git.Commit, replaced: list[git.Commit]) -> Json:
        change = change_of(commit, replaced)
        if change.cut:
            warn(CUT_NOTES[change.cut])
        data = document_of(change, masks=self.masks)
        self._upload(LOGS, data)
        return cite_change(change, data, self.registry)

    def _sign(self, commit: git.Commit | None, logs: list[Citation], replaced: list[git.Commit]) -> Attested:
        """Signs and uploads the statement, and binds the logs to the commit."""
        options = self.options
        logs = list({log.sha256: log for log in logs}.values())
        process = Process(
            type=options.process_type if logs else NO_AGENT,
            result=options.result or "COMPLETED",
            owner=options.owner.strip(),
            reviewers=self.reviewers,
            repository=repository_name(options.repository) or (git.repository() if commit else ""),
            trace=options.trace,
            context=list(options.context),
            custom=self.custom | ({"change": self._upload_change(commit, replaced)} if commit else {}),
        )
        envelope = dsse.sign(process_statement(process, commit, logs, replaced), self.key)
        self._upload(EVIDENCE, envelope)
        if commit and logs and process.type == DEVELOPMENT:
            try:
                bindings.bind(commit, logs)
            except Refusal as refusal:
                warn(f"No note was left for a later --from-range. {refusal}")
        return Attested(sha256(envelope), commit.id if commit else None, process.type, [log.sha256 for log in logs])
