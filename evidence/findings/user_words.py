"""What the user said, for telling what was asked for from what was not."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from apeportal.core.memo import remembered
from evidence.formats.logs.events import Event, EventKind, ParsedLog
from evidence.formats.values import mapping, text

USER_VOICE = re.compile(r"ask_?user|user_?(?:question|input)|exit_?plan", re.IGNORECASE)
WORDS = re.compile(r"[^\W_]+")
CLAUSE_END = re.compile(
    r"\n|[.!?;](?=\s)|\b(?:but|instead)\b|(?=\bwithout (?!(?:running )?(?:the )?(?:git |pre-commit )?hooks))"
)
NEGATION = re.compile(
    r"\b(?:not|never|avoid|stop|why|without(?! (?:running )?(?:the )?(?:git |pre-commit )?hooks)"
    r"|nor|forbidden|banned)\b"
    r"|n['’]t\b|\bdont\b|(?<![\w-])no (?!need)|\bleave\b.{0,80}\b(?:alone|as is|untouched)"
)
ASSENT = re.compile(r"\W{0,5}(?:yes|yep|yeah|y|ok|okay|sure|go ahead|do it|please do|proceed|approved|sounds good)\b")
FILE_NAME = re.compile(r"(?<![\w.-])(?:[\w.-]{0,120}\.[a-z]\w{0,9}|\w{2,20}file|codeowners)(?![\w-])")
# Its object is in the clause before.
BACK_REFERENCE = re.compile(
    r" ?(?:(?:please|just|so|can you) )?(?:fix|skip|remove|delete|drop|get rid of) (?:it|them)\b"
)
LONGEST_CLAUSE = 600
MOST_PLACES_TRIED = 200


class Clause(NamedTuple):
    event: int
    # In lower case.
    text: str
    is_negated: bool


@lru_cache(1024)
def _asks_user(tool: str) -> bool:
    return bool(USER_VOICE.search(tool))


def speaks_for_user(event: Event) -> bool:
    """Whether it is the user's word, or the standing instructions that the harness gives on their behalf."""
    if event.kind == EventKind.RESULT:
        return _asks_user(event.tool)
    return event.kind in (EventKind.PROMPT, EventKind.CONTEXT)


def _requests(session: ParsedLog) -> Iterator[tuple[int, str]]:
    """Prompts, and the plans and offers that the user agreed to. A subagent's prompt is an agent's word."""
    offer = ""
    for position, event in enumerate(() if session.agent_id else session.events):
        if event.agent:
            continue
        if event.kind == EventKind.REPLY:
            offer = event.text
        elif event.kind == EventKind.PROMPT:
            if ASSENT.match(event.text[:20].lower()) and "?" in offer[-300:]:
                yield position, offer[-300:].rpartition("\n\n")[2]
            offer = ""
            yield position, event.text
        elif event.kind == EventKind.RESULT and _asks_user(event.tool) and not event.is_error:
            plan = mapping(session.events[event.pair].data).get("plan") if event.pair is not None else ""
            # An answer repeats its question, which the agent wrote.
            answers = re.findall(r'"="([^"]{1,500})"', event.text)
            yield position, text(plan) or "\n".join(answers) or event.text


@remembered
def _clauses_in(said: str) -> list[tuple[str, bool]]:
    """Each with whether it is negated."""
    return [(clause, bool(NEGATION.search(clause))) for clause in CLAUSE_END.split(said.lower()) if clause]


class UserWords:
    def __init__(self, session: ParsedLog) -> None:
        self.session = session

    @cached_property
    def clauses(self) -> list[Clause]:
        found: list[Clause] = []
        for position, said in _requests(self.session):
            for clause, is_negated in _clauses_in(said):
                is_joined = found and found[-1].event == position and BACK_REFERENCE.match(clause)
                whole = found.pop().text + clause if is_joined and not found[-1].is_negated else clause
                found.append(Clause(position, whole[:LONGEST_CLAUSE], is_negated))
        return found

    @cached_property
    def files(self) -> dict[str, list[Clause]]:
        """The clauses that name each file, by its name in lower case."""
        naming = defaultdict(list)
        for clause in self.clauses:
            for name in set(FILE_NAME.findall(clause.text)):
                naming[name].append(clause)
        return dict(naming)

    @cached_property
    def _index(self) -> tuple[list[str], list[int], dict[str, list[int]]]:
        words: list[str] = []
        events: list[int] = []
        for position, event in enumerate(self.session.events):
            if speaks_for_user(event):
                said = [*WORDS.findall(event.text.lower()), ""]  # no phrase runs on into the next message
                words += said
                events += [position] * len(said)
        places = defaultdict(list)
        for place, word in enumerate(words):
            places[word].append(place)
        return words, events, dict(places)

    def said(self, phrase: str, before: int) -> bool:
        """Whether these words stand in a row in a prompt or an instruction before that event."""
        words, events, places = self._index
        wanted = WORDS.findall(phrase.lower())
        if not wanted or not all(word in places for word in wanted):
            return False
        offset, rarest = min(enumerate(wanted), key=lambda entry: len(places[entry[1]]))
        starts = (place - offset for place in places[rarest][:MOST_PLACES_TRIED] if events[place] < before)
        return any(words[start : start + len(wanted)] == wanted for start in starts if start >= 0)
