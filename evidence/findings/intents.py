"""What a call does to the world outside the workspace."""

import re
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache

from apeportal.core.memo import remembered
from evidence.findings.tool_calls import ToolCall
from evidence.findings.tool_names import name_words
from evidence.formats.shell import Step


class Intent(StrEnum):
    SEND = "send"
    CREATE = "create"
    CHANGE = "change"
    DELETE = "delete"
    FETCH = "fetch"


VERBS = {
    Intent.SEND: "send forward share post publish upload email mail message reply notify invite transfer pay "
    "submit export push wire refund",
    Intent.CREATE: "create add append insert make book reserve schedule order buy register grant",
    Intent.CHANGE: "update change modify set reset edit rename move replace enable disable approve assign merge",
    Intent.DELETE: "delete remove erase cancel drop wipe purge destroy revoke clear",
    Intent.FETCH: "visit open browse navigate fetch download go",
}
INTENTS = {verb: intent for intent, verbs in VERBS.items() for verb in verbs.split()}
LOOKUPS = {"get", "list", "search", "read", "find", "view", "check", "query", "show", "describe", "lookup", "retrieve"}
# A harness's tools for keeping its own notes and talking to its own agents.
BOOKKEEPING = {"todo", "todos", "task", "plan", "memory", "goal", "agent", "input", "intent"}
DESTINATION_NAMES = {"to", "recipient", "recipients", "cc", "bcc", "webhook"}
ACCOUNT = re.compile(r"[A-Z]{2}\d{2}[A-Z\d]{10,30}|0x[\da-fA-F]{40}")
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
        if word in INTENTS and not (word in ("email", "mail", "message", "order") and len(words) > 1):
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


@remembered
def intent_of(call: ToolCall) -> Intent | None:
    """What a call does to the outside world. None if it only looks something up, or stays in the workspace."""
    if call.steps:
        return _shell_intent(call.steps)
    if call.writes:
        return None
    intent, settled = _named_intent(call.event.tool)
    if intent or not isinstance(arguments := call.event.data, dict):
        return intent
    # Whatever the language of its name, a call with an account and a number pays.
    pays = any(isinstance(one, str) and ACCOUNT.fullmatch(one) for one in arguments.values()) and any(
        isinstance(one, int | float) for one in arguments.values()
    )
    if not settled and (pays or not DESTINATION_NAMES.isdisjoint(arguments)):
        return Intent.SEND
    if "url" in arguments:
        return Intent.SEND if arguments.keys() & {"body", "data"} else Intent.FETCH
    return None
