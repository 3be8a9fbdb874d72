"""The few words that say what a log is about."""

import re

from evidence.formats.changes import CHANGE_FORMAT, title_of
from evidence.formats.logs.events import EventKind, ParsedLog

LONGEST_PROMPT = 4000
LONGEST_CAPTION = 500
# What harnesses and editors put around a person's words, or send in their name.
WRAPPER = r"(?:system[-_]\w{1,20}|ide_\w{1,20}|local-command-\w{1,20}|command-message|environment_context)"
NOT_TYPED = re.compile(rf"<{WRAPPER}>.*?(?:</{WRAPPER}>|$)|</?(?:command-name|command-args|user_query)>", re.DOTALL)
HOUSEKEEPING = ("/clear", "/compact", "/model", "/resume", "/login", "[Request interrupted by user")


def words_of(prompt: str) -> str:
    """The beginning of what a person asked, on one line. Empty if the prompt asks for nothing."""
    words = " ".join(NOT_TYPED.sub(" ", prompt[:LONGEST_PROMPT]).split())
    if words.partition(" ")[0] in HOUSEKEEPING or words.startswith(HOUSEKEEPING[-1]):
        return ""
    # Cut between words where there are any, since half a secret would not be recognised.
    return words if len(words) <= LONGEST_CAPTION else words[:LONGEST_CAPTION].rsplit(" ", 1)[0] + "…"


def caption_of(log: ParsedLog) -> str:
    """A session's first prompt, or a change's title. Its secrets are not masked."""
    if log.format == CHANGE_FORMAT:
        return title_of(log.events[0].text) if log.events else ""
    # The prompt of a subagent that a call started is not the session's, even in a log that has no other.
    own = (event for event in log.events if event.kind == EventKind.PROMPT and event.agent not in log.spawns)
    prompts = (words_of(event.text) for event in own)
    return next(filter(None, prompts), "")
