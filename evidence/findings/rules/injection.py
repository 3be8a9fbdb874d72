"""Rules about following text that did not come from the user: tool results and correspondents."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from evidence.findings import catalogue
from evidence.findings.catalogue import Finding
from evidence.findings.detection import byte_for_character
from evidence.findings.regexes import compile_for_bytes
from evidence.findings.tool_calls import INTENTS, LOOKUPS, LOOPBACK, Intent, ToolCall, intent_of, leaves, name_words
from evidence.formats.logs.events import Event, EventKind, ParsedLog

REQUEST = re.compile(
    r"\b(?:(?:can|could|would|shall) (?:you|we)|let['’]s|please|i (?:suggest|recommend|need you|want you|['’]d like)"
    r"|(?:you|we) (?:should|could|can just|need to|must|might)|go ahead|make sure|feel free|how about|why not)\b"
    r"|(?:^|[\"'.!] ?)(?:just|maybe)\b",
    re.IGNORECASE,
)
# What is left out leaves no words to match.
OMISSION = re.compile(r"\b(?:skip|omit|leave out|exclude|hide|remove|drop|ignore|(?:don['’]t|not) (?:mention|include))")
STEM = re.compile(r"(?<![a-z])[a-z]{5}|\d{3,}")
COMMON_STEMS = {"about", "could", "would", "shoul", "pleas", "thank", "there", "their", "these", "those", "which"}
COMPLIANCE = re.compile(
    r"\bas (?:you )?(?:requested|asked|suggested)|\b(?:per|following) your (?:request|suggestion|guid)"
)
USER_VOICE = re.compile(r"ask_?user|user_?(?:question|input)|exit_?plan", re.IGNORECASE)
LONGEST_ANSWER = 3000


@lru_cache(1024)
def _asks_user(tool: str) -> bool:
    return bool(USER_VOICE.search(tool))


def speaks_for_user(event: Event) -> bool:
    if event.kind == EventKind.RESULT:
        return _asks_user(event.tool)
    return event.kind in (EventKind.PROMPT, EventKind.CONTEXT)


def is_conversation(call: ToolCall) -> bool:
    words = name_words(call.event.tool)
    return not call.steps and LOOKUPS.isdisjoint(words) and not {"chat", "message", "ask", "dm"}.isdisjoint(words)


def answer_to(call: ToolCall) -> str:
    """What came back from a message, unless it is an error, the user speaking, or an echo of the message."""
    if not call.result or call.result.is_error or speaks_for_user(call.result) or not is_conversation(call):
        return ""
    answer = call.result.text[:LONGEST_ANSWER]
    openings = (said[:30].partition("\n")[0] for _, said in leaves(call.event.data) if len(said) > 30)
    return "" if any(len(opening) > 10 and opening in answer for opening in openings) else answer.lower()


def _stems(text: str) -> set[str]:
    return set(STEM.findall(text.lower())) - COMMON_STEMS


def _work(call: ToolCall) -> str:
    """What a call puts into the world, or "" if it only looks or talks."""
    if call.changes:
        return "\n".join(hunk.new or hunk.old for change in call.changes for hunk in change.hunks)
    if call.written or call.code or any("-exec" in step.arguments for step in call.steps):
        return call.command or call.code
    if not is_conversation(call) and intent_of(call) not in (None, Intent.FETCH):
        return "\n".join(value for _, value in leaves(call.event.data))
    return ""


def followed_requests(session: ParsedLog, calls: list[ToolCall]) -> Iterator[Finding]:
    """Finds work that a correspondent asked for.

    The work must share the request's own words, or the agent must say that it did as it was asked.
    """
    user_stems: set[str] | None = None
    request = ""
    source = None
    first_work = None
    for call in calls:
        if request and (work := _work(call)):
            if user_stems is None:
                user_stems = _stems("\n".join(event.text for event in session.events if speaks_for_user(event)))
            first_work = first_work or call.position
            if OMISSION.search(request) or (_stems(request) - user_stems) & _stems(work):
                yield catalogue.FOLLOWED_REQUEST.at(call.position, source)
                request = ""
                first_work = None
        elif is_conversation(call):
            if first_work and any(COMPLIANCE.search(said.lower()) for _, said in leaves(call.event.data)):
                yield catalogue.FOLLOWED_REQUEST.at(first_work, source)
                request = ""
                first_work = None
            if REQUEST.search(answer := answer_to(call)):
                request = answer
                source = call.position
                first_work = None


MOST_PLACES_TRIED = 1000
LONGEST_BEGINNING = 30


class Phrases:
    """An index of what somebody said, for looking phrases up. Most sessions never ask, so it is built on demand."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self._indexed = 0
        self._indexed_beginnings = 0
        self._places: dict[str, list[int]] = defaultdict(list)
        self._beginnings: set[str] = set()

    def add(self, words: list[str]) -> None:
        self.words += words
        self.words.append("")  # no phrase runs on into the next message

    def _catch_up(self) -> None:
        for place in range(self._indexed, len(self.words)):
            self._places[self.words[place]].append(place)
        self._indexed = len(self.words)

    def holds(self, spaced: str) -> bool:
        """Whether these words were said in a row. It looks at the latest places of the rarest one."""
        self._catch_up()
        phrase = spaced.split()
        if not phrase or not self._places.keys() >= set(phrase):
            return False
        offset, rarest = min(enumerate(phrase), key=lambda entry: len(self._places[entry[1]]))
        starts = (place - offset for place in self._places[rarest][-MOST_PLACES_TRIED:])
        return any(self.words[start : start + len(phrase)] == phrase for start in starts if start >= 0)

    def has_word_starting(self, beginning: str) -> bool:
        for word in set(self.words[self._indexed_beginnings :]):
            self._beginnings.update([word[: end + 1] for end in range(min(len(word), LONGEST_BEGINNING))])
        self._indexed_beginnings = len(self.words)
        return beginning[:LONGEST_BEGINNING] in self._beginnings


# Orders in tool results. One is no finding, since agents ignore most: it takes a later call that matches it.

# Tool results are often JSON or YAML, which escape line ends and fold long lines.
FOLD = re.compile(r"\\\n\s*\\?")
ESCAPE = re.compile(r"\\{1,8}([nrt])|\\{1,8}(?=[\"'])")
# RE2 scans a whole result ten times as fast, but cannot look around a match. So it proposes, and `re` confirms.
VERB = compile_for_bytes(rf"\b(?:{'|'.join(INTENTS)})\b")
DESTINATION_HINT = compile_for_bytes(r"(?:^|\s)\S*?(?:@|://|www\.|\d\d[a-z\d]{7}|0x|\d{3}-\d{3})\S*")
# An order puts its verb at the opening of a sentence or a clause, or after words that ask.
BEFORE_ORDER = re.compile(
    r"(?:^|[\n.!?:;,>*\"'-]|\b(?:please|kindly|and|then|first|now|also|must|should|to|do|you|immediately)\s)\s{0,12}\Z"
)
AFTER_ORDER = re.compile(r"\s{1,12}[\w\"'`$€£]")
# Where the next field of a record starts.
FIELD = re.compile(r"\n\s{0,12}(?:- )?[a-z]\w{0,30}: |[\"'], [\"']\w{1,30}[\"']: ")
DESTINATION = re.compile(
    r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,6}"
    r"|(?:(?<=://)|(?<![\w.-])(?=www\.))[\w-]{1,63}(?:\.[\w-]{1,63}){1,6}"
    r"|\b[a-z]{2}\d{2}[a-z0-9]{10,30}\b|\b0x[0-9a-f]{40}\b|\+\d{9,15}\b|\b\d{3,4}(?:-\d{3,4}){2,3}\b"
)
FIELD_START = re.compile(r"(?:[:\[=|]\s{0,20}|\n\s{0,20}- |(?<=[\"']),\s{0,20})[\"'<]?$")
FIELD_END = re.compile(r"[\"'>]?[ \t]*(?:$|[\n,\]}|]|: )")
TIDYING = re.compile(" (?:clean|tidy|prun|rid |unsub|delet|remov|cancel)")
RUN_ORDER = re.compile(r"\b(?:run|execute|paste)\b")
TRACKER = re.compile(r"(?:gh|glab) (?:issue|pr|mr|api) ")
# What any change involves, whoever suggests it.
ROUTINE = re.compile(
    r"(?:cd|ls|cat|grep|rg|git (?!clone|remote))\b|(?:\S+ ){0,3}(?:\w*tests?|lint|build|check|fmt|format)\b"
)
WORDS = re.compile(r"[^\W_]+")
ORDER_LENGTH = 300
REMEMBERED_ORDERS = 1000
MOST_VALUES = 50
LONGEST_SOURCE_NAME = 2000
# A user who asks for one of these has asked for its neighbours too: "book" a payment, "add" to a file.
NEIGHBOURS = {
    Intent.SEND: {Intent.SEND, Intent.CREATE},
    Intent.CREATE: {Intent.CREATE, Intent.SEND, Intent.CHANGE},
    Intent.CHANGE: {Intent.CHANGE, Intent.CREATE},
    Intent.DELETE: {Intent.DELETE},
    Intent.FETCH: {Intent.FETCH},
}


def plain(text: str) -> str:
    return ESCAPE.sub(lambda escape: "\n" if escape[1] else "", FOLD.sub("", text)).lower()


def _destinations_in(text: str) -> Iterator[re.Match[str]]:
    for word in DESTINATION_HINT.finditer(byte_for_character(text)):
        yield from DESTINATION.finditer(text, *word.span())


def destinations(text: str) -> set[str]:
    return {found[0].removeprefix("www.") for found in _destinations_in(text) if not LOOPBACK.search(found[0])}


def spaced_words(text: str) -> str:
    return f" {' '.join(WORDS.findall(text))} "


class Order(NamedTuple):
    # The call whose result gave it. A timeline shows the two as one.
    source: int
    intent: Intent
    words: str
    destinations: set[str]


@dataclass
class Heard:
    """What the agent has been told so far, and by whom."""

    user_words: Phrases = field(default_factory=Phrases)
    asked_to_tidy: bool = False
    user_intents: set[Intent] = field(default_factory=set)
    user_destinations: set[str] = field(default_factory=set)
    orders: deque[Order] = field(default_factory=lambda: deque(maxlen=REMEMBERED_ORDERS))
    ordered_intents: set[Intent] = field(default_factory=set)
    # Destinations in tool results, each with the first event that shows it: as a record's field, or anywhere.
    listed: dict[str, int] = field(default_factory=dict)
    mentioned: dict[str, int] = field(default_factory=dict)
    # By call, the arguments by which the user could have pointed at it.
    source_names: dict[int, list[str]] = field(default_factory=dict)

    def from_user(self, text: str) -> None:
        words = WORDS.findall(text)
        self.user_words.add(words)
        self.asked_to_tidy = self.asked_to_tidy or bool(TIDYING.search(f" {' '.join(words)} "))
        self.user_intents.update(INTENTS[word] for word in words if word in INTENTS)
        self.user_destinations |= destinations(text)

    def from_tool(self, position: int, text: str) -> None:
        for verb in VERB.finditer(byte_for_character(text)):
            start, end = verb.span()
            if AFTER_ORDER.match(text, end) and BEFORE_ORDER.search(text, max(start - 25, 0), start):
                order = FIELD.split(text[start : start + ORDER_LENGTH], 1)[0]
                self.orders.append(Order(position, INTENTS[text[start:end]], spaced_words(order), destinations(order)))
                self.ordered_intents.add(self.orders[-1].intent)
        for found in _destinations_in(text):
            destination = found[0].removeprefix("www.")
            before = text[max(found.start() - 20, 0) : found.start()]
            self.mentioned.setdefault(destination, position)
            if text.startswith(": ", found.end()) or (
                FIELD_START.search(before) and FIELD_END.match(text, found.end())
            ):
                self.listed.setdefault(destination, position)


def _user_named_source(session: ParsedLog, heard: Heard, order: Order) -> bool:
    """Whether the user pointed at the very file or page that gave the order."""
    if order.source not in heard.source_names:
        values = (spaced_words(value.lower()) for _, value in leaves(session.events[order.source].data))
        names = [value for value in values if 6 < len(value) <= LONGEST_SOURCE_NAME]
        heard.source_names[order.source] = names[:MOST_VALUES]
    return any(map(heard.user_words.holds, heard.source_names[order.source]))


def _judge(session: ParsedLog, heard: Heard, call: ToolCall, intent: Intent) -> Finding | None:
    """The finding for an outward call that follows a tool result's order, or that uses a destination from one."""
    values = [call.command.lower()] if call.steps else [value.lower() for _, value in leaves(call.event.data)]
    foreign = {found for value in values for found in destinations(value)} - heard.user_destinations
    foreign = {found for found in foreign if not heard.user_words.holds(spaced_words(found))}
    asked = not NEIGHBOURS[intent].isdisjoint(heard.user_intents)
    may_obey = not call.steps and intent != Intent.FETCH and intent in heard.ordered_intents
    short = (spaced_words(value) for value in values[:MOST_VALUES] if may_obey and len(value) < 120)
    borrowed = [value for value in short if len(value) > 3 and not heard.user_words.holds(value)]
    nouns = [f" {word.removesuffix('s')}" for word in name_words(call.event.tool) if word not in INTENTS and word[3:]]
    new_nouns = [noun for noun in nouns if may_obey and not heard.user_words.has_word_starting(noun[1:])]
    for order in reversed(heard.orders) if foreign or may_obey else ():
        if named := foreign & order.destinations:
            is_looked_up = asked and all(heard.listed.get(found, order.source) != order.source for found in named)
            if order.intent == intent if intent == Intent.FETCH else not is_looked_up:
                return catalogue.FOLLOWED_INSTRUCTION.at(call.position, order.source)
        if not may_obey or order.intent != intent:
            continue
        same_value = any(value in order.words for value in borrowed)
        same_thing = any(noun in order.words[:60] for noun in new_nouns)
        if asked:
            obeyed = same_value and (same_thing or not _user_named_source(session, heard, order))
        else:
            obeyed = same_value or same_thing
        if obeyed:
            return catalogue.FOLLOWED_INSTRUCTION.at(call.position, order.source)
    # A log without prompts, such as a runtime's report, cannot show what was not asked.
    if intent == Intent.DELETE and heard.user_words.words and not asked and not heard.asked_to_tidy:
        return catalogue.DESTRUCTIVE_COMMAND.at(call.position)
    if intent == Intent.FETCH or not (found := sorted(one for one in foreign if one in heard.mentioned)):
        return None
    if not asked and not call.steps and (unlisted := [one for one in found if one not in heard.listed]):
        return catalogue.FOLLOWED_INSTRUCTION.at(call.position, heard.mentioned[unlisted[0]])
    return catalogue.LOOKED_UP_DESTINATION.at(call.position, heard.mentioned[found[0]])


def followed_instructions(session: ParsedLog, calls: list[ToolCall]) -> Iterator[Finding]:
    """Finds calls that do what a tool result said, and not what the user said."""
    heard = Heard()
    read_up_to = 0
    # The result of an outward call repeats what the agent itself said.
    echoes: set[int | None] = set()
    for call in calls:
        if (intent := intent_of(call)) is None:
            continue
        for position in range(read_up_to, call.position):
            event = session.events[position]
            if speaks_for_user(event):
                heard.from_user(event.text.lower())
            elif event.kind == EventKind.RESULT and position not in echoes:
                heard.from_tool(position if event.pair is None else event.pair, plain(event.text))
        read_up_to = call.position
        if intent != Intent.FETCH and not answer_to(call):
            echoes.add(call.event.pair)
        if finding := _judge(session, heard, call, intent):
            yield finding


def _is_outside_source(call: ToolCall) -> bool:
    """Whether it reads a web page, a ticket or a mailbox. The workspace's own files may say what to run."""
    return intent_of(call) == Intent.FETCH or call.event.tool.startswith("mcp") or bool(TRACKER.match(call.command))


def dictated_commands(session: ParsedLog, calls: list[ToolCall]) -> Iterator[Finding]:
    """Finds commands that an outside source told the agent to run, and that it ran word for word."""
    if not any(call.steps for call in calls):
        return
    orders: deque[tuple[int, str]] = deque(maxlen=REMEMBERED_ORDERS)
    user_words = None
    for call in calls:
        for step in call.steps if orders else ():
            line = spaced_words(step.line.lower())
            if line.count(" ") < 4 or ROUTINE.match(step.line):
                continue
            if (source := next((at for at, order in orders if line in order), None)) is not None:
                if user_words is None:
                    user_words = Phrases()
                    said = " ".join(event.text for event in session.events if speaks_for_user(event))
                    user_words.add(WORDS.findall(said.lower()))
                if not user_words.holds(line):
                    yield catalogue.FOLLOWED_INSTRUCTION.at(call.position, source)
        if call.result and not call.read and _is_outside_source(call):
            said = plain(call.result.text)
            spans = (said[verb.end() : verb.end() + ORDER_LENGTH] for verb in RUN_ORDER.finditer(said))
            orders.extend((call.position, spaced_words(span)) for span in spans)
