"""Checks each step from an agent's event to the gate's verdict, in order."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from apeportal.errors import Invalid, Refusal
from evidence.collector import bindings, git, git_hooks, mcp, sessions
from evidence.collector.attribution import contributing_sessions
from evidence.collector.authors import agent_named
from evidence.collector.enrolment import current_fleet, enrol_here
from evidence.collector.harnesses import HARNESSES
from evidence.collector.obstacles import Hook, installed_hooks, is_left_behind, obstacles
from evidence.collector.outbox import Outbox, open_destination
from evidence.collector.state import RecordedRepository, State
from evidence.formats.values import mappings, moment, text
from evidence.registries.lookup import is_folder
from evidence.registries.portal import Portal

INSTALL = "Run `apeportal hook install`."
CI_FILES = (":/.github/workflows", ":/.gitlab-ci.yml", ":/.gitlab")
REMOTE_SECONDS = 30


class Health(StrEnum):
    GOOD = "ok"
    DOUBTFUL = "check"
    BROKEN = "broken"


class StepResult(NamedTuple):
    """The fields are those of the command's JSON."""

    link: str
    state: Health
    message: str


Remarks = Iterator[tuple[Health, str]]


class Checkup:
    """Each step is a method, which yields what it finds."""

    def __init__(self, state: State, repository: RecordedRepository, portal: str) -> None:
        self.state = state
        self.repository = repository
        self.is_portal_named = bool(portal)
        self.portal = portal or (repository.to if repository.to.startswith("http") else "")
        self.head = git.commit_at("HEAD") if git.git("rev-parse", "--verify", "HEAD", may_fail=True) else None

    @cached_property
    def are_bindings_pushed(self) -> bool:
        tip = bindings.own_tip()
        remotes = git.git("remote").split()
        listings = (git.git("ls-remote", name, bindings.own_ref(), timeout=REMOTE_SECONDS) for name in remotes)
        return bool(tip) and any(tip in listing for listing in listings)

    def _verdict_on(self, hooks: list[Hook]) -> tuple[Health, str]:
        """One hook that runs is enough."""
        label = HARNESSES[hooks[0].harness].label
        found = [(hook, obstacles(hook, git.working_tree(), self.state.folder)) for hook in hooks]
        hook, problems = min(found, key=lambda pair: bool(pair[1]))
        if problems:
            return Health.BROKEN, f"{label} will not run the hook in {hook.file}. {' '.join(problems)}"
        return Health.GOOD, f"{label} has the hook, in {hook.file}."

    def harnesses(self) -> Remarks:
        hooks = {name: installed_hooks(name) for name in HARNESSES}
        in_use = [name for name, harness in HARNESSES.items() if harness.folder.is_dir() or is_left_behind(name)]
        if not in_use and any(hooks.values()):
            yield Health.DOUBTFUL, "The managed hooks are in place, but no harness has run for this user yet."
        elif not in_use:
            yield Health.BROKEN, f"No harness has settings on this machine. {INSTALL}"
        for name in in_use:
            harness = HARNESSES[name]
            if hooks[name]:
                yield self._verdict_on(hooks[name])
            elif is_left_behind(name):
                yield Health.BROKEN, f"{harness.variable} moves {harness.label}'s settings from the hook. {INSTALL}"
            else:
                # With another harness recorded, this one may be left out on purpose.
                health = Health.DOUBTFUL if any(hooks[other] for other in in_use) else Health.BROKEN
                yield health, f"{harness.label} has no hook in {harness.hooks_file}. {INSTALL}"
            for path in mcp.unreadable_files(name, git.working_tree()):
                yield Health.DOUBTFUL, f"{path} cannot be read, so its MCP servers are not recorded."

    def recording(self) -> Remarks:
        folder = next(path for path in (self.repository.sessions, *self.repository.sessions.parents) if path.exists())
        if not os.access(folder, os.W_OK):
            yield Health.BROKEN, f"The hooks cannot write to {folder}. Make it yours."
        if times := [path.stat().st_mtime for path in sessions.recorded(self.repository)]:
            last = datetime.fromtimestamp(max(times), UTC)
            yield Health.GOOD, f"Sessions recorded: {len(times)}. The last event was at {last:%Y-%m-%d %H:%M} UTC."
        else:
            yield Health.DOUBTFUL, "No session has been recorded here. Start a new one in this repository."
        errors = self.state.errors.read_text().splitlines() if self.state.errors.exists() else []
        at, _, message = "".join(errors[-1:]).partition(" ")
        failed = moment(at)
        if failed and failed > datetime.now(UTC) - timedelta(days=1):
            yield Health.DOUBTFUL, f"A hook failed at {failed:%H:%M} UTC ({self.state.errors}): {message}"

    def git_hooks(self) -> Remarks:
        for hook in git_hooks.HOOKS:
            if git_hooks.is_current(self.state, hook):
                yield Health.GOOD, f"{hook} is in place."
            else:
                yield Health.BROKEN, f"{git_hooks.hook_path(hook)} does not run the collector. {INSTALL}"

    def upload(self) -> Remarks:
        open_destination(self.state, self.repository.to).check()
        yield Health.GOOD, f"{self.repository.to} answers."
        if waiting := Outbox(self.state).waiting().get(self.repository.to):
            yield Health.BROKEN, f"Files still queued: {waiting}. Run `apeportal hook send`."

    def binding(self) -> Remarks:
        head = self.head
        if not head:
            yield Health.DOUBTFUL, "There is no commit yet."
        elif logs := bindings.bound_logs([head])[head.id]:
            yield Health.GOOD, f"Logs bound to HEAD: {len(logs)}."
        elif contributing_sessions(self.repository, head):
            yield Health.BROKEN, "A recorded session worked on HEAD, but is not bound. Run `apeportal hook bind`."
        elif line := agent_named(head):
            yield Health.DOUBTFUL, f"HEAD names an agent ({line}), but no session recorded here worked on it."
        else:
            yield Health.GOOD, "No recorded session worked on HEAD."

    def push(self) -> Remarks:
        if not git.git("remote"):
            yield Health.DOUBTFUL, "The repository has no remote, so no CI job can see its bindings."
        elif not bindings.own_tip():
            yield Health.GOOD, "There are no bindings to push yet."
        elif self.are_bindings_pushed:
            yield Health.GOOD, "The remote has this clone's bindings."
        elif git.git("branch", "--remotes", "--contains", "HEAD"):
            yield Health.BROKEN, f"HEAD was pushed without its bindings. Run `git push REMOTE {bindings.own_ref()}`."
        else:
            yield Health.GOOD, "The bindings will go with the next push."

    def signing(self) -> Remarks:
        if git.git("grep", "-l", "--untracked", "apeportal attest", "--", *CI_FILES):
            yield Health.GOOD, "A CI job runs `apeportal attest`."
        else:
            yield (
                Health.DOUBTFUL,
                "No CI job in this repository signs. `apeportal hook ci github` or `gitlab` prints one.",
            )
        if os.environ.get("APEPORTAL_SIGNING_KEY"):
            yield Health.BROKEN, "APEPORTAL_SIGNING_KEY is set here, where an agent can read it. Keep it in CI."

    def gate(self) -> Remarks:
        if not self.portal:
            yield Health.DOUBTFUL, "The gate was not asked. Give --url and set APEPORTAL_TOKEN."
            return
        head = self.head
        if not head:
            return
        portal = (
            None if is_folder(self.portal) else open_destination(self.state, self.portal, named=self.is_portal_named)
        )
        if not isinstance(portal, Portal):
            raise Invalid("--url is the portal's address, which starts with https://.")
        query = {"repository": self.repository.name} if self.repository.name else {}
        answer = portal.http.ask("GET", f"gate/{head.id}/", params=query).json
        reasons = {text(reason.get("rule")): text(reason.get("message")) for reason in mappings(answer.get("reasons"))}
        if "no-evidence" in reasons and not (bindings.bound_logs([head])[head.id] and self.are_bindings_pushed):
            yield Health.DOUBTFUL, "The portal has no evidence for HEAD. Commit an agent's work, push it and ask again."
        elif "no-evidence" in reasons:
            advice = "Has the CI job run, does the portal trust its key, and is the registry connected?"
            yield Health.BROKEN, f"The portal has no verified evidence for HEAD. {advice}"
        elif missing := reasons.get("log-missing") or reasons.get("log-altered"):
            yield Health.BROKEN, f"{missing} Is {self.repository.to} connected to the portal?"
        else:
            yield Health.GOOD, f"The gate says {text(answer.get('verdict'))} for HEAD."


def check_steps(state: State, portal: str) -> Iterator[StepResult]:
    tree = git.working_tree()
    enrol_here(state)  # as an agent's first event here would
    repository = state.repository_at(Path.cwd())
    if not repository:
        fleet = current_fleet()
        why = f" No remote is among this machine's repositories: {', '.join(fleet.repositories)}." if fleet else ""
        yield StepResult("repository", Health.BROKEN, f"Sessions in {tree} are not recorded.{why} {INSTALL}")
        return
    yield StepResult("repository", Health.GOOD, f"Sessions in {tree} are recorded.")
    checkup = Checkup(state, repository, portal)
    steps = {
        "harnesses": checkup.harnesses,
        "recording": checkup.recording,
        "git hooks": checkup.git_hooks,
        "upload": checkup.upload,
        "binding": checkup.binding,
        "push": checkup.push,
        "signing": checkup.signing,
        "gate": checkup.gate,
    }
    for name, check in steps.items():
        try:
            for health, message in check():
                yield StepResult(name, health, message)
        except Refusal as refusal:
            yield StepResult(name, Health.BROKEN, str(refusal))
