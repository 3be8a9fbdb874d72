"""The safe-data boundary: events hold metadata about content, never content or credentials.

A key is judged by its letters alone, so `system_prompt`, `System-Prompt` and `SYSTEMPROMPT` are one key. Whatever
its key, a string is a name or an address. Only the explanation of a decision, an outcome or an error may be prose.
"""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from apeportal.errors import Invalid, Refusal
from evidence.findings.scanner import scan_for_secrets

DEEPEST = 16
LONGEST_TEXT = 1000
LONGEST_KEY = 100
LONGEST_LABEL = 300
LONGEST_EXPLANATION = 300
# The most words in any string, and in one whose key suggests content.
NAME_WORDS = 6
LABEL_WORDS = 4
# Thai, Chinese and Japanese put no spaces between words, so four of their characters count as one.
UNSPACED = r"\u0e00-\u0e7f\u3040-\u9fff"
SPOKEN_WORD = re.compile(rf"[{UNSPACED}]{{1,4}}|[^\s{UNSPACED}]+")
DATA_URI = re.compile(r"\s*data:[\w/.+;=-]*,", re.IGNORECASE)
COMPLETION = "execution_completed"
EXPLAINED_TYPES = ("governance_decision", "evaluation", "error", COMPLETION)

WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Latin beside Greek or Cyrillic in one word: a look-alike spelling.
MIXED_SCRIPTS = re.compile(r"[a-zA-Z][\u0370-\u052f]|[\u0370-\u052f][a-zA-Z]")
CREDENTIAL = re.compile(
    r"passw(or)?d|passphrase|passcode|secret(?!ar)|credential|authori[sz]ation|cookie|bearer|connectionstring"
    r"|(api|access|priv|private|signing|session|ssh|encryption|client|master|licen[sc]e|hmac|account|service"
    r"|subscription|openai|anthropic)key|(db|user|admin|smtp)pass$|token(?!i[sz])"
)
CONTENT = re.compile(
    r"prompt|instruction|response|completion|message|conversation|transcript|chathistory|reasoning|thought|thinking"
    r"|scratchpad|argument|parameter|payload|result|input|output|content|stdout|stderr"
    r"|monologue|utterance|retval|returnvalue|chatlog|tool(return|resp|req|out$)"
    r"|(tool|function|call|raw)(args|params|data|body|text)|(user|system|assistant)text"
)
# Too short to look for inside other words.
CREDENTIAL_WORDS = frozenset(["auth", "cred", "creds", "dsn", "jwt", "otp", "pw", "pwd"])
CONTENT_WORDS = frozenset([
    "answer", "answers", "arg", "args", "argv", "body", "cot", "kwargs", "msg", "msgs", "param", "params", "raw",
    "replies", "reply", "resp", "text", "texts",
])  # fmt: skip
# These hold a name as often as they hold content: "system": "openai", but also a system prompt.
AMBIGUOUS = re.compile(
    r"^(system|user|assistant|req|res|out|cmd|sql|plan|context|memory)$|(query|queries|question|history"
    r"|rationale|observation|request|command|generation|choice|part|turn|chat|dialog|dialogue|delta|snippet|excerpt"
    r"|toolcall|functioncall|tooluse)s?$"
)
# Endings that make a key say something about the thing, rather than hold it.
MEASURES = re.compile(
    r"(tokens|count|total|length|len|size|bytes|chars|ms|seconds|duration|latency|time|cost|usd|limit|budget|score"
    r"|used|usage|tokensdetails|cached|truncated|redacted|valid|present|enabled|required|[km]b|rows|lines|words"
    r"|items|files|steps|(?<!re)turn|index|rank|rate|ratio|percent|confidence|price|ttl|width|height|(time|latency|duration)s"
    r"|firsttoken|found|returned|detected|blocked|filtered|flagged|streamed|empty|ok)$"
    r"|^(num|max|min|total|has|is|contains|tokens|n(results|messages|outputs|inputs)$)"
)
CREDENTIAL_LABELS = re.compile(
    r"(id|name|type|kind|scope|scopes|method|scheme|status|decision|expiresat|mode|provider|source|policy|ref)$"
)
CONTENT_LABELS = re.compile(
    r"(id|ids|name|type|kind|schema|format|version|status|statuscode|code|model|effort|reasons?"
    r"|language|digests?|hash|sha\d*|md5|checksum|etag|fingerprint|refs?|references?|uri|url|path|location|names|keys"
    r"|encoding|mime|mode|modality|class|category|state|revision|variant|role|policy|timestamp|(ed|response)at)$"
)
# Under these, `input` or `prompt_injection` names a figure.
COUNTERS = frozenset(["tokens", "usage", "tokenusage", "tokencounts", "cost", "costs", "scores", "metrics"])
OUTCOMES = frozenset(["pass", "passed", "fail", "failed"])


class Unsafe(Refusal):
    """The body holds content or a secret. The message says where, and never what."""

    status = 422

    def __init__(self, path: str, what: str) -> None:
        super().__init__(f"{path} {what}. Send a reference and a digest instead. Nothing was stored.")


class UnquotableKey(Exception):
    """A key that must not be repeated in an answer."""


def _is_measure(value: Any) -> bool:
    """Whether it is a number, or an object of numbers. An object's members are judged again by their own keys."""
    numbers = value.values() if isinstance(value, dict) else [value]
    return all(number is None or isinstance(number, int | float) or _is_figures(number) for number in numbers)


def _is_figures(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(number, int | float | None) for number in value.values())


def _has_more_words(text: str, most: int) -> bool:
    return len(SPOKEN_WORD.findall(text)) > most


def _is_label(value: Any) -> bool:
    """Whether it is a name or an address, or a list of them. What an object holds is judged by its own keys."""
    if isinstance(value, str):
        return len(value) <= LONGEST_LABEL and not _has_more_words(value, LABEL_WORDS)
    return not isinstance(value, list | tuple) or not any(
        isinstance(item, list | tuple) or not _is_label(item) for item in value
    )


class Key(NamedTuple):
    """What a key's name says about the values that it may hold."""

    # Its letters and digits, in lower case.
    letters: str
    # What a sensitive key would hold, and the tests of which its value must then pass one.
    suspicion: str = ""
    tests: tuple[Callable[[Any], bool], ...] = ()

    def explains(self, parent: str) -> bool:
        """Whether it holds the explanation of a decision, an outcome or an error, which may be prose."""
        if self.letters in ("error", "errormessage") or (self.letters, parent) == ("message", "error"):
            return True
        return self.letters.endswith("reason") and parent in EXPLAINED_TYPES

    def admits(self, value: Any, parent: str) -> bool:
        """Whether this sensitive key may hold the value."""
        if any(test(value) for test in self.tests):
            return True
        if isinstance(value, str):
            is_outcome = (self.letters, parent) == ("result", "evaluation") and value.lower() in OUTCOMES
            return is_outcome or self.explains(parent)
        return parent in COUNTERS and type(value) in (int, float) and not CREDENTIAL.search(self.letters)


@functools.lru_cache(4096)
def _classify_key(key: str) -> Key:
    if len(key) > LONGEST_KEY or _has_more_words(key, NAME_WORDS) or scan_for_secrets(key):
        raise UnquotableKey  # an exception, so that the cache does not keep the key
    if MIXED_SCRIPTS.search(key):
        return Key("", "mixes alphabets in its name")
    bare = unicodedata.normalize("NFKD", key).encode("ascii", "ignore").decode()
    letters = re.sub(r"[^a-z0-9]", "", bare.lower())
    words = {letters, *map(str.lower, WORDS.findall(bare))}
    if CREDENTIAL.search(letters) or words & CREDENTIAL_WORDS:
        suspicion = "names a credential"
        labels = CREDENTIAL_LABELS
    elif CONTENT.search(letters) or words & CONTENT_WORDS:
        suspicion = "names a prompt, response, reasoning, or a tool's arguments or result"
        labels = CONTENT_LABELS
    elif letters == "pass":  # a password, or whether a check passed
        return Key(letters, "names a credential", (_is_measure,))
    elif AMBIGUOUS.search(letters):
        return Key(letters, "holds prose, where only a name belongs", (_is_label,))
    else:
        return Key(letters)
    endings = ((MEASURES, _is_measure), (labels, _is_label))
    tests = tuple(test for ending, test in endings if ending.search(letters))
    if tests:
        fitting = "a number" if tests == (_is_measure,) else f"a name of up to {LABEL_WORDS} words"
        suspicion = f"must be {fitting}, since its key {suspicion}"
    return Key(letters, suspicion, tests)


class Walk:
    """Refuses what keys and lengths give away, and collects each distinct string with a path to it."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.explanations: dict[str, str] = {}

    def visit(self, value: Any, path: str, parent: str, depth: int) -> None:
        if depth > DEEPEST:
            raise Invalid(f"The body is nested more than {DEEPEST} levels deep.")
        if isinstance(value, dict):
            try:
                self._members(value, path, parent, depth + 1)
            except UnquotableKey:
                raise Unsafe(
                    path, f"has a key that is a secret, prose, or over {LONGEST_KEY} characters long"
                ) from None
        elif isinstance(value, str):
            self._name(value, path, depth + 1)
        elif isinstance(value, list | tuple):
            for index, item in enumerate(value):
                self.visit(item, f"{path}[{index}]", parent, depth + 1)
                if isinstance(item, list | tuple) and len(item) == 2:
                    self._pair(item[0], item[1], f"{path}[{index}][1]", parent)

    def _name(self, value: str, path: str, depth: int) -> None:
        if len(value) > LONGEST_TEXT:
            raise Unsafe(path, f"is over {LONGEST_TEXT} characters long, which is content rather than metadata")
        self._embedded(value, path, depth)
        if _has_more_words(value, NAME_WORDS):
            raise Unsafe(path, f"holds prose, where a name or an address of up to {NAME_WORDS} words belongs")
        self.names[value] = path

    def _explanation(self, value: str, path: str, depth: int) -> None:
        if len(value) > LONGEST_EXPLANATION:
            raise Unsafe(path, f"is over {LONGEST_EXPLANATION} characters long, which is too long for an explanation")
        self._embedded(value, path, depth)
        self.explanations[value] = path

    def _embedded(self, value: str, path: str, depth: int) -> None:
        """Checks what a string carries inside it: a data: address, or JSON."""
        if DATA_URI.match(value):
            raise Unsafe(path, "is a data: address, which holds the content itself")
        if value.lstrip()[:1] in ("{", "[", '"'):
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                self.visit(msgspec.json.decode(value), path, "", depth)

    def _members(self, members: dict[str, Any], path: str, parent: str, depth: int) -> None:
        for name, item in members.items():
            key = _classify_key(name)
            if key.suspicion and not key.admits(item, parent):
                raise Unsafe(f"{path}.{name}", key.suspicion)
            if type(item) is int or (type(item) is str and item in self.names):
                continue
            if isinstance(item, str) and key.explains(parent):
                self._explanation(item, f"{path}.{name}", depth + 1)
                continue
            kind = members.get("type", COMPLETION if "status" in members else "") if name == "attributes" else ""
            self.visit(item, f"{path}.{name}", kind if kind in EXPLAINED_TYPES else key.letters, depth)
        for value, label_key, other_label_key in (("value", "key", "name"), ("Value", "Key", "Name")):
            if value in members:
                label = members.get(label_key, members.get(other_label_key))
                # An evaluation's `name` and `value` are a metric and its figure.
                self._pair(label, members[value], f"{path}.{value}", "scores" if parent == "evaluation" else parent)

    @staticmethod
    def _pair(label: Any, value: Any, path: str, parent: str) -> None:
        """Checks a key and a value that are given as two items, or as two members of an object."""
        with contextlib.suppress(UnquotableKey):  # it is judged as a string
            if isinstance(label, str):
                key = _classify_key(label)
                if key.suspicion and not key.admits(value, parent):
                    raise Unsafe(path, key.suspicion)


def screen(body: Any) -> None:
    """Raises `Unsafe` at the first thing that must not cross the boundary."""
    walk = Walk()
    walk.visit(body, "$", "", 0)
    texts = walk.names | walk.explanations
    if scan_for_secrets("\n;".join(texts)):
        for value, path in texts.items():
            if found := scan_for_secrets(value):
                raise Unsafe(path, f"holds a secret ({found[0].kind})")
