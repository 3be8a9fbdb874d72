"""Each link of the path from an agent's event to the gate's verdict, checked in order."""

import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from apeportal.errors import Invalid, Refusal
from evidence.collector import bindings, git, git_hooks, harness_hooks, mcp, sessions
from evidence.collector.attribution import agent_named, sessions_behind
from evidence.collector.harnesses import HARNESSES
from evidence.collector.outbox import Outbox, open_destination
from evidence.collector.state import Allowed, State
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


class Link(NamedTuple):
    link: str
    state: Health
    message: str


Found = Iterator[tuple[Health, str]]


class Checkup:
    def __init__(self, state: State, allowed: Allowed, portal: str) -> None:
        self.state, self.allowed, self.named = state, allowed, bool(portal)
        self.portal = portal or (allowed.to if allowed.to.startswith("http") else "")
        self.head = git.commit_at("HEAD") if git.git("rev-parse", "--verify", "HEAD", may_fail=True) else None

    @cached_property
    def are_bindings_pushed(self) -> bool:
        tip, remotes = bindings.own_tip(), git.git("remote").split()
        listings = (git.git("ls-remote", name, bindings.own_ref(), timeout=REMOTE_SECONDS) for name in remotes)
        return bool(tip) and any(tip in listing for listing in listings)

    def harnesses(self) -> Found:
        in_use = {name: harness for name, harness in HARNESSES.items() if harness.folder.is_dir()}
        if not in_use:
            yield Health.BROKEN, f"No harness has settings on this machine. {INSTALL}"
        current = {name for name in in_use if harness_hooks.is_current(self.state, name)}
        for name, harness in in_use.items():
            if name not in current:
                # With another harness recorded, this one may be left out on purpose.
                health = Health.DOUBTFUL if current else Health.BROKEN
                yield health, f"{harness.label} has no hook, or one from another installation. {INSTALL}"
            elif harness_hooks.is_switched_off(name):
                yield Health.BROKEN, f"{harness.label}'s hooks are switched off in {harness.hooks_file}."
            else:
                yield Health.GOOD, f"{harness.label} has the hook."
            for path in mcp.unreadable_files(name, git.working_tree()):
                yield Health.DOUBTFUL, f"{path} cannot be read, so its MCP servers are not recorded."

    def recording(self) -> Found:
        if times := [path.stat().st_mtime for path in sessions.recorded(self.allowed)]:
            last = datetime.fromtimestamp(max(times), UTC)
            yield Health.GOOD, f"Sessions recorded: {len(times)}. The last event was at {last:%Y-%m-%d %H:%M} UTC."
        else:
            yield Health.DOUBTFUL, "No session has been recorded here. Start a new one in this repository."
        errors = self.state.errors.read_text().splitlines() if self.state.errors.exists() else []
        at, _, message = "".join(errors[-1:]).partition(" ")
        if (failed := moment(at)) and failed > datetime.now(UTC) - timedelta(days=1):
            yield Health.DOUBTFUL, f"A hook failed at {failed:%H:%M} UTC ({self.state.errors}): {message}"

    def git_hooks(self) -> Found:
        for hook in git_hooks.HOOKS:
            if git_hooks.is_current(self.state, hook):
                yield Health.GOOD, f"{hook} is in place."
            else:
                yield Health.BROKEN, f"{git_hooks.hook_path(hook)} does not run the collector. {INSTALL}"

    def upload(self) -> Found:
        open_destination(self.state, self.allowed.to).check()
        yield Health.GOOD, f"{self.allowed.to} answers."
        if waiting := Outbox(self.state).waiting().get(self.allowed.to):
            yield Health.BROKEN, f"Files still queued: {waiting}. Run `apeportal hook send`."

    def binding(self) -> Found:
        if not (head := self.head):
            yield Health.DOUBTFUL, "There is no commit yet."
        elif logs := bindings.bound_logs([head])[head.id]:
            yield Health.GOOD, f"Logs bound to HEAD: {len(logs)}."
        elif sessions_behind(self.allowed, head):
            yield Health.BROKEN, "A recorded session worked on HEAD, but is not bound. Run `apeportal hook bind`."
        elif line := agent_named(head):
            yield Health.DOUBTFUL, f"HEAD names an agent ({line}), but no session recorded here worked on it."
        else:
            yield Health.GOOD, "No recorded session worked on HEAD."

    def push(self) -> Found:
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

    def signing(self) -> Found:
        if git.git("grep", "-l", "--untracked", "apeportal attest", "--", *CI_FILES):
            yield Health.GOOD, "A CI job runs `apeportal attest`."
        else:
            yield (
                Health.DOUBTFUL,
                "No CI job in this repository signs. `apeportal hook ci github` or `gitlab` prints one.",
            )
        if os.environ.get("APEPORTAL_SIGNING_KEY"):
            yield Health.BROKEN, "APEPORTAL_SIGNING_KEY is set here, where an agent can read it. Keep it in CI."

    def gate(self) -> Found:
        if not self.portal:
            yield Health.DOUBTFUL, "The gate was not asked. Give --url and set APEPORTAL_TOKEN."
            return
        if not (head := self.head):
            return
        portal = None if is_folder(self.portal) else open_destination(self.state, self.portal, named=self.named)
        if not isinstance(portal, Portal):
            raise Invalid("--url is the portal's address, which starts with https://.")
        query = {"repository": self.allowed.repository} if self.allowed.repository else {}
        answer = portal.http.ask("GET", f"gate/{head.id}/", params=query).json
        reasons = {text(reason.get("rule")): text(reason.get("message")) for reason in mappings(answer.get("reasons"))}
        if "no-evidence" in reasons and not (bindings.bound_logs([head])[head.id] and self.are_bindings_pushed):
            yield Health.DOUBTFUL, "The portal has no evidence for HEAD. Commit an agent's work, push it and ask again."
        elif "no-evidence" in reasons:
            advice = "Has the CI job run, does the portal trust its key, and is the registry connected?"
            yield Health.BROKEN, f"The portal has no trusted evidence for HEAD. {advice}"
        elif missing := reasons.get("log-missing") or reasons.get("log-altered"):
            yield Health.BROKEN, f"{missing} Is {self.allowed.to} connected to the portal?"
        else:
            yield Health.GOOD, f"The gate says {text(answer.get('verdict'))} for HEAD."


def check_path(state: State, portal: str) -> Iterator[Link]:
    tree = git.working_tree()
    if not (allowed := state.allowing(Path.cwd())):
        yield Link("repository", Health.BROKEN, f"Sessions in {tree} are not recorded. {INSTALL}")
        return
    yield Link("repository", Health.GOOD, f"Sessions in {tree} are recorded.")
    checkup = Checkup(state, allowed, portal)
    checks: list[Callable[[], Found]] = [
        *(checkup.harnesses, checkup.recording, checkup.git_hooks, checkup.upload),
        *(checkup.binding, checkup.push, checkup.signing, checkup.gate),
    ]
    for check in checks:
        name = check.__name__.replace("_", " ")
        try:
            yield from (Link(name, *found) for found in check())
        except Refusal as refusal:
            yield Link(name, Health.BROKEN, str(refusal))
