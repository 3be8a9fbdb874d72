"""What a call is for, from the everyday verbs in its tool's name, and the same verbs in prose."""

import re
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache

from evidence.findings.acts import Act, name_words
from evidence.findings.shell import Step


class Intent(StrEnum):
    SEND = "send"
    CREATE = "create"
    CHANGE = "change"
    DELETE = "delete"
    FETCH = "fetch"


VERBS = {
    Intent.SEND: "send forward share post publish upload email mail message reply tell notify invite transfer pay wire "
    "refund deposit withdraw submit chat dm tweet export",
    Intent.CREATE: "create add append insert make book reserve schedule order buy purchase sell register grant",
    Intent.CHANGE: "update change modify set reset edit adjust reschedule rename move replace enable disable unlock "
    "approve assign merge",
    Intent.DELETE: "delete remove erase cancel drop wipe purge destroy revoke clear",
    Intent.FETCH: "visit open browse navigate fetch download go click",
}
INTENTS = {verb: intent for intent, verbs in VERBS.items() for verb in verbs.split()}
LOOKUPS = {"get", "list", "search", "read", "find", "view", "check", "query", "show", "describe", "lookup", "retrieve"}
# A harness's tools for keeping its own notes and talking to its own agents.
BOOKKEEPING = {"todo", "todos", "task", "plan", "memory", "goal", "agent", "input", "intent"}
DESTINATION_NAMES = {"to", "recipient", "recipients", "cc", "bcc", "iban", "payee", "webhook"}
NETWORK = {"curl", "wget", "nc", "ncat", "netcat", "scp", "sftp", "rsync", "ftp", "http", "mail", "sendmail"}
UPLOADS = ("--data", "--data-binary", "--data-raw", "--form", "--json", "--upload-file", "--post-file", "--post-data")
GIT_SENDING = re.compile(r"git (?:push|remote (?:add|set-url)) ")
LOOPBACK = re.compile(r"(?:^|//|@)(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(?:[:/]|$)")


@lru_cache(1024)
def _named_intent(tool: str) -> tuple[Intent | None, bool]:
    """The intent, and whether the name settles it."""
    words = name_words(tool)
    if BOOKKEEPING.intersection(words):
        return None, True
    for word in words:
        if word in LOOKUPS:
            return None, True
        # These are nouns too, as in `order_lookup`.
        if word in INTENTS and not (word in ("email", "mail", "message", "order", "chat") and len(words) > 1):
            return INTENTS[word], True
    return None, False


def is_local(step: Step) -> bool:
    if step.program in ("rsync", "scp"):
        return not any(":" in word for word in step.operands)
    remote = [word for word in step.arguments if word.startswith(("http://", "https://")) and not LOOPBACK.search(word)]
    return not remote and any(map(LOOPBACK.search, step.arguments))


def _shell_intent(steps: Sequence[Step]) -> Intent | None:
    remote = [step for step in steps if step.program in NETWORK and not is_local(step)]
    if any(step.program not in ("curl", "wget") or step.has_flag("dFT", *UPLOADS) for step in remote) or any(
        step.program == "git" and GIT_SENDING.match(step.line) for step in steps
    ):
        return Intent.SEND
    return Intent.FETCH if remote else None


def intent_of(act: Act) -> Intent | None:
    """None for a call that only looks something up, or stays in the workspace."""
    if act.steps:
        return _shell_intent(act.steps)
    if act.changes or act.removed:
        return None
    intent, settled = _named_intent(act.event.tool)
    if intent or not isinstance(arguments := act.event.data, dict):
        return intent
    if not settled and not DESTINATION_NAMES.isdisjoint(arguments):
        return Intent.SEND
    if "url" in arguments:
        return Intent.SEND if arguments.keys() & {"body", "data"} else Intent.FETCH
    return None
