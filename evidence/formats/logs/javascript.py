"""The tool calls in a JavaScript program, as far as they can be told without running it.

It follows literals, variables, `+`, `join` and loops over a list of literals. Anything else is left as its source, in
`${}`, and the call is marked as not exact.
"""

import re
from typing import Any, NamedTuple

TOKEN = re.compile(
    r"""\s*+(?:(?P<comment>//[^\n]*+|/\*(?>[^*]++|\*(?!/))*+(?:\*/)?)
    |(?P<string>"(?>[^"\\\n]++|\\.)*+"|'(?>[^'\\\n]++|\\.)*+'|`(?>[^`\\]++|\\.)*+`)
    |(?P<word>[\w$]++)|(?P<mark>=>|[=!<>+]=++|\S))""",
    re.VERBOSE | re.DOTALL,
)
PATTERN = re.compile(r"(?>[^/\\\n[]++|\\.|\[(?>[^]\\\n]++|\\.)*+\]?)*+/?")
BEFORE_PATTERN = {"", "(", ",", "=", ":", "[", "!", "&", "|", "?", "{", ";", "=>", "return"}
ESCAPE = re.compile(r"\\(?:u\{([0-9a-fA-F]{1,5})\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)
ESCAPE_OR_SLOT = re.compile(ESCAPE.pattern + r"|\$\{([^{}]*+)\}?", re.DOTALL)
ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}
CONSTANTS = {"true": True, "false": False, "null": None, "undefined": None}
QUOTES = ('"', "'", "`")
OPENING = ("(", "[", "{")
CLOSING = (")", "]", "}")
ENDS = (",", ";", "", *CLOSING)
# With these, a program can call a tool without spelling the call.
INDIRECT = ("eval", "Function", "globalThis")
CALL_IN_TEXT = re.compile(r"\btools\s*+[.[]")
# How much work its variables and loops may cause, for each character of a program.
GROWTH = 10
# A loop's body with no braces is taken to reach this many tokens: far enough for the start of one call.
SHORT_BODY = 12


class Call(NamedTuple):
    tool: str
    arguments: Any
    is_exact: bool


class Unknown(Exception):
    """The value cannot be told."""


class Program:
    def __init__(self, source: str) -> None:
        self.calls: list[Call] = []
        # Whether `calls` has every call that the program can make.
        self.is_whole = True
        self.tokens: list[str] = []
        # By the position of an opening bracket, that of its closing one.
        self.closes: dict[int, int] = {}
        self.variables: dict[str, Any] = {}
        # The innermost loop over known values: its variable, the values, and the position where it ends.
        self.loop: tuple[str, list[Any], int] = ("", [], 0)
        self.allowance = GROWTH * len(source)
        self.is_exact = True
        self._split(source)
        for position in range(len(self.tokens)):
            self._follow(position)

    def _split(self, source: str) -> None:
        opened = []
        end = 0
        while found := TOKEN.match(source, end):
            end = found.end()
            token = found[0].lstrip()
            if token in QUOTES:  # never closed, so what follows cannot be told from text
                self.is_whole = False
                break
            if (
                token == "/"
                and self.token(len(self.tokens) - 1) in BEFORE_PATTERN
                and (rest := PATTERN.match(source, end))
            ):
                end = rest.end()
            elif token in OPENING:
                opened.append(len(self.tokens))
            elif token in CLOSING and opened:
                self.closes[opened.pop()] = len(self.tokens)
            elif token[0] == "`" and any(CALL_IN_TEXT.search(one[5] or "") for one in ESCAPE_OR_SLOT.finditer(token)):
                self.is_whole = False
            if found.lastgroup != "comment":
                self.tokens.append(token)
        self.closes.update(dict.fromkeys(opened, len(self.tokens)))

    def token(self, position: int) -> str:
        return self.tokens[position] if 0 <= position < len(self.tokens) else ""

    def _spend(self, amount: int) -> None:
        self.allowance -= amount
        if self.allowance < 0:
            raise Unknown

    def _variable(self, name: str) -> Any:
        if name not in self.variables:
            raise Unknown
        self._spend(1)
        self._spend(len(repr(self.variables[name])))
        return self.variables[name]

    def _string(self, token: str, *, raw: bool = False) -> str:
        def replace(found: re.Match[str]) -> str:
            if found[0][0] != "$":
                code = found[1] or found[2] or found[3]
                return found[0] if raw else chr(int(code, 16)) if code else ESCAPED.get(found[4], found[4])
            if found[5].strip() in self.variables:
                return str(self._variable(found[5].strip()))
            self.is_exact = False
            return found[0]

        plain = (ESCAPE_OR_SLOT if token[0] == "`" else ESCAPE).sub(replace, token[1:-1])
        return plain.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    def _members(self, start: int) -> list[Any] | dict[str, Any]:
        listed = []
        named = {}
        position = start + 1
        while position < self.closes[start]:
            key = self.token(position)
            if self.token(start) == "[":
                value, position = self._value_or_source(position)
                listed.append(value)
            elif self.token(position + 1) == ":" or self.token(position + 1) in ENDS:
                is_shorthand = self.token(position + 1) != ":"
                value, position = self._value_or_source(position if is_shorthand else position + 2)
                named[self._string(key) if key.startswith(QUOTES) else key] = value
            else:  # spread from elsewhere
                self.is_exact = False
                position = self._end_of(position)
            position += 1
        return listed if self.token(start) == "[" else named

    def _term(self, position: int) -> tuple[Any, int]:
        token = self.token(position)
        self._spend(len(token) + 1)
        value: Any
        if token.startswith(QUOTES):
            value = self._string(token)
        elif token in ("[", "{"):
            value, position = self._members(position), self.closes[position]
        elif self.tokens[position : position + 3] == ["String", ".", "raw"] and self.token(position + 3)[:1] == "`":
            value, position = self._string(self.token(position + 3), raw=True), position + 3
        elif token.isdecimal() and len(token) < 20:
            value = int(token)
        else:
            value = CONSTANTS[token] if token in CONSTANTS else self._variable(token)
        return self._accessed(value, position + 1)

    def _accessed(self, value: Any, position: int) -> tuple[Any, int]:
        while self.token(position) == ".":
            name, _, separator, closing = (self.token(position + n) for n in range(1, 5))
            if isinstance(value, dict) and name in value:
                value, position = value[name], position + 2
            elif isinstance(value, list) and name == "join" and separator.startswith(QUOTES) and closing == ")":
                self._spend(len(separator) * len(value))
                value, position = self._string(separator).join(map(str, value)), position + 5
            else:
                break
        return value, position

    def _value(self, position: int) -> tuple[Any, int]:
        value, position = self._term(position)
        pieces = [value]
        while self.token(position) == "+":
            value, position = self._term(position + 1)
            pieces.append(value)
        following = self.token(position)
        if following not in ENDS and not following.isidentifier():  # a word begins the next statement
            raise Unknown
        return value if len(pieces) == 1 else "".join(map(str, pieces)), position

    def _end_of(self, position: int) -> int:
        while self.token(position) not in ENDS:
            position = self.closes.get(position, position) + 1
            self.allowance -= 1
        return position

    def _value_or_source(self, start: int) -> tuple[Any, int]:
        try:
            value, end = self._value(start)
            if self.token(end) in ENDS:
                return value, end
        except Unknown:
            pass
        self.is_exact = False
        end = self._end_of(start)
        source = "".join(token[:200] for token in self.tokens[start : min(end, start + 20)])
        self.allowance -= len(source)
        return f"${{{source}}}", end

    def _add_call(self, tool: str, start: int) -> None:
        name, values, end = self.loop
        for value in values if start < end else [None]:
            if start < end:
                self.variables[name] = value
            self.is_exact = True
            arguments = {} if self.token(start) == ")" else self._value_or_source(start)[0]
            self.calls.append(Call(tool, arguments, self.is_exact))
            self.allowance -= len(tool) + GROWTH
            if self.allowance < 0:
                self.is_whole = False
                break
        if start < end:
            self.variables.pop(name, None)

    def _known(self, position: int, *, whole: bool) -> Any:
        """The exact value of the expression that begins here, or of its first term. None if it cannot be told."""
        self.is_exact = True
        try:
            value, _ = self._value(position) if whole else self._term(position)
        except Unknown:
            return None
        return value if self.is_exact else None

    def _begin_loop(self, name: str, values: Any, end: int) -> None:
        self.variables.pop(name, None)
        if isinstance(values, list) and values and name.isidentifier():
            self.loop = (name, values, end)

    def _follow(self, position: int) -> None:
        before, token, first, second, third, fourth = (self.token(position + n) for n in range(-1, 5))
        if before == "." or not (token.isidentifier() or token == "["):
            return
        if token == "tools" and first == "." and third == "(":
            self._add_call(second, position + 4)
        elif token == "tools" and first == "[" and second.startswith(QUOTES) and (third, fourth) == ("]", "("):
            self._add_call(second[1:-1], position + 5)
        elif token in INDIRECT or (token == "tools" and first != ":"):
            self.is_whole = False
        elif token == "for" and fourth == "of":
            body = self.closes.get(position + 1, position) + 1
            self._begin_loop(third, self._known(position + 5, whole=True), self.closes.get(body, body + SHORT_BODY))
        elif token != "[" and first == "=" and (value := self._known(position + 2, whole=True)) is not None:
            self.variables[token] = value
        elif first in ("=", "+=", "=>") or (first == "." and (third in ("=", "+=") or second == "push")):
            self.variables.pop(token, None)
        else:
            self._follow_mapping(position)

    def _follow_mapping(self, position: int) -> None:
        """Begins the loop of `LIST.map(async (item) => ...)`."""
        after = self.closes.get(position, position) + 1
        if self.token(after) == "." and self.token(after + 1) in ("map", "forEach") and after + 2 in self.closes:
            words = (self.token(after + n) for n in range(3, 7))
            name = next((word for word in words if word not in ("async", "(")), "")
            self._begin_loop(name, self._known(position, whole=False), self.closes[after + 2])
