"""Gathering a commit's logs, uploading them, and then uploading the signed statement."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from apeportal.commandline import warn
from apeportal.errors import Invalid, Unavailable
from evidence.collector import bindings, entire, git
from evidence.collector.attribution import sessions_behind
from evidence.collector.citing import Cited, cite
from evidence.collector.masking import mask_log
from evidence.collector.outbox import Outbox, deliver
from evidence.collector.sessions import whole_rows
from evidence.collector.state import State
from evidence.collector.trailers import agent_named
from evidence.formats.logs import gemini
from evidence.formats.logs.reading import UNKNOWN_FORMAT, read_log
from evidence.formats.values import sha256
from evidence.registries.protocol import LOGS, Registry


def _subagents(path: Path, parent: str) -> Iterator[bytes]:
    """Claude Code writes them beside the parent's file or in a folder named like it, and Gemini CLI under its id."""
    nearby = [*path.parent.glob("agent-*.jsonl"), *(path.with_suffix("") / "subagents").rglob("agent-*.jsonl")]
    for child in sorted(nearby):
        if parent.encode(errors="replace") in (data := child.read_bytes()) and read_log(data).parent_id == parent:
            yield data
    for child in sorted(child for child in path.parent.glob("*/*.json*") if child.parent.name == parent):
        if gemini.parent_in_path(read_log(data := child.read_bytes()), child.absolute().as_posix()):
            yield data


def with_subagents(paths: Iterable[Path]) -> Iterator[bytes]:
    for path in paths:
        session = read_log(data := path.read_bytes())
        if not data.strip():
            raise Invalid(f"{path} is empty.")
        if session.format == UNKNOWN_FORMAT:
            warn(f"{path} is in no known format. It is cited, and a reviewer will be asked to read it.")
        yield data
        if session.session_id:
            yield from _subagents(path, session.session_id)


class Attester:
    def __init__(self, state: State, registry: Registry, *, masks: bool) -> None:
        self.state, self.registry, self.outbox = state, registry, Outbox(state)
        self.allowed = state.allowing(Path.cwd())
        self.masks = masks or bool(self.allowed and self.allowed.masks)
        # Set once the registry has failed to answer. From then on everything is queued, in order.
        self.outage = ""

    def send_queued(self, *, named: bool) -> None:
        for problem in self.outbox.send(self.registry.url, named=named):
            warn(problem)

    def upload(self, group: str, data: bytes) -> None:
        try:
            if not self.outage and not deliver(self.registry, group, data):
                warn(f"Log {sha256(data)} was erased, and the portal does not take it again.")
        except Unavailable as outage:
            self.outage = str(outage)
        if self.outage:
            self.outbox.put(self.registry.url, group, data)

    def upload_logs(self, logs: Iterable[bytes]) -> list[Cited]:
        cited = []
        for data in logs:
            data = mask_log(data) if self.masks else data
            cited.append(cite(data, self.registry))
            self.upload(LOGS, data)
        return cited

    def recorded(self, commit: git.Commit) -> list[Path]:
        return sessions_behind(self.allowed, commit) if self.allowed else []

    def logs_of(self, commit: git.Commit, bound: Sequence[Cited], *, from_entire: bool) -> list[Cited]:
        """Those bound to it, or else the recorded sessions that had a hand in it; and Entire's if asked."""
        found = [] if bound else [whole_rows(path) for path in self.recorded(commit)]
        return [*bound, *self.upload_logs([*found, *(entire.transcripts_of(commit) if from_entire else [])])]

    def refuse_if_agent(self, commit: git.Commit) -> None:
        if bindings.bound_logs([commit])[commit.id] or self.recorded(commit):
            raise Invalid(f"A session was recorded for commit {commit.id[:10]}. Attest it without --no-agent.")
        refuse_if_named(commit)


def refuse_if_named(commit: git.Commit) -> None:
    if line := agent_named(commit):
        raise Invalid(
            f"Commit {commit.id[:10]} names an agent ({line}), and no session is bound to it. "
            "Give its log, or run `apeportal doctor` where it was made."
        )
