"""Counting the steps of a regular expression, which `re` does not report.

The pattern is parsed by `re` and run by a matcher that backtracks in the same order. Bounds such as `{0,200}` are
scaled down, so that a short text is enough to tell a fixed cost from one that grows.
"""

import re
from itertools import product
from re import _compiler, _parser
from re import _constants as op

SMALL_BOUND = 3
REPEATS = (op.MAX_REPEAT, op.MIN_REPEAT, op.POSSESSIVE_REPEAT)
CHARACTERS = (op.LITERAL, op.NOT_LITERAL, op.ANY, op.IN)
ALPHABET = "a0A \n/.-_\"'\\=@é\u0e01\u0370\x00\ud800"
SPOILER = "\x01\n\x01"


def _parts(kind, value):
    if kind is op.BRANCH:
        return value[1]
    if kind is op.ATOMIC_GROUP:
        return [value]
    return [value[-1]] if kind in (*REPEATS, op.SUBPATTERN, op.ASSERT, op.ASSERT_NOT) else []


def repeats_a_plain_group_possessively(pattern):
    bodies = (
        value[-1]
        for kind, value in _nodes(_parser.parse(pattern.pattern, pattern.flags))
        if kind is op.POSSESSIVE_REPEAT
    )
    return any(len(body) > 1 or body[0][0] not in (*CHARACTERS, op.ATOMIC_GROUP) for body in bodies)


def _nodes(tree):
    for node in tree:
        yield node
        for part in _parts(*node):
            yield from _nodes(part)


def _scale_down(tree):
    for position, (kind, value) in enumerate(tree):
        if kind in REPEATS:
            least, most, body = value
            most = most if most == op.MAXREPEAT else min(most, SMALL_BOUND)
            tree[position] = (kind, (min(least, SMALL_BOUND), most, body))
        if kind not in (op.ASSERT, op.ASSERT_NOT) or value[0] > 0:  # a look behind keeps its width
            for part in _parts(kind, value):
                _scale_down(part)


class Matcher:
    def __init__(self, pattern: re.Pattern):
        source = pattern.pattern
        self.tree = _parser.parse(source.decode("latin-1") if isinstance(source, bytes) else source, pattern.flags)
        _scale_down(self.tree)
        self.flags = self.tree.state.flags
        self.real = _compiler.compile(self.tree)
        self.repeats = any(kind in REPEATS and value[1] == op.MAXREPEAT for kind, value in _nodes(self.tree))
        self.steps = 0
        self.program = self._program(self.tree, self.flags)

    def _real(self, nodes, flags):
        state = _parser.State()
        state.flags = flags
        return _compiler.compile(_parser.SubPattern(state, nodes))

    def _program(self, tree, flags, then=("end",)):
        """Instructions, each of which ends with those that can follow it."""
        for kind, value in reversed(list(tree)):
            if kind in (*CHARACTERS, op.AT):
                then = ("test", self._real([(kind, value)], flags).match, then)
            elif kind is op.SUBPATTERN:
                then = self._program(value[3], (flags | value[1]) & ~value[2], then)
            elif kind is op.BRANCH:
                then = ("either", [self._program(part, flags, then) for part in reversed(value[1])])
            elif kind is op.ATOMIC_GROUP:
                then = ("atomic", self._program(value, flags), then)
            elif kind in (op.ASSERT, op.ASSERT_NOT):
                back = value[1].getwidth()[0] if value[0] < 0 else 0
                then = ("look", self._program(value[1], flags), back, kind is op.ASSERT, then)
            elif kind is op.POSSESSIVE_REPEAT:
                then = ("atomic", self._repeat(op.MAX_REPEAT, *value, flags, ("end",)), then)
            elif kind in REPEATS:
                then = self._repeat(kind, *value, flags, then)
            else:
                raise NotImplementedError(f"The steps of {kind} cannot be counted.")
        return then

    def _repeat(self, kind, least, most, body, flags, after):
        def choice(again):
            return [after, again] if kind is op.MAX_REPEAT else [again, after]

        then = after
        if most == op.MAXREPEAT:
            assert body.getwidth()[0], "A repeat of what can be empty has many ways to match."
            then = ("either", [])
            then[1].extend(choice(self._program(body, flags, then)))
        else:
            for _ in range(most - least):
                then = ("either", choice(self._program(body, flags, then)))
        for _ in range(least):
            then = self._program(body, flags, then)
        return then

    def _end(self, program, text, start, whole=False):
        waiting = [(program, start)]
        while waiting:
            step, at = waiting.pop()
            while True:
                self.steps += 1
                name = step[0]
                if name == "test":
                    if not (found := step[1](text, at)):
                        break
                    at = found.end()
                elif name == "either":
                    waiting += [(option, at) for option in step[1]]
                    break
                elif name == "atomic":
                    if (at := self._end(step[1], text, at)) is None:
                        break
                elif name == "look":
                    if (at >= step[2] and self._end(step[1], text, at - step[2]) is not None) != step[3]:
                        break
                elif whole and at < len(text):
                    break
                else:
                    return at
                step = step[-1]
            if self.steps > 2_000_000:
                raise TimeoutError("It backtracks without end.")
        return None

    def cost(self, text, method):
        """The steps of `match`, of `fullmatch`, or of any other method, which is taken to find every match."""
        self.steps = 0
        if method in ("match", "fullmatch"):
            end = self._end(self.program, text, 0, whole=method == "fullmatch")
            real = getattr(self.real, method)(text)
            assert end == (real and real.end()), "The counting matcher disagrees with `re`."
            return self.steps
        start, spans = 0, []
        while start <= len(text):
            if (end := self._end(self.program, text, start)) is not None:
                spans.append((start, end))
            start = max(end or 0, start + 1)
        real = self.real.search(text)
        assert spans[:1] == ([real.span()] if real else []), "The counting matcher disagrees with `re`."
        return self.steps

    def _spellings(self, node):
        if node[0] is op.LITERAL:
            return chr(node[1])
        own = [chr(value) for kind, value in node[1] if kind is op.LITERAL] if node[0] is op.IN else []
        return "".join(filter(self._real([node], self.flags).match, dict.fromkeys([*ALPHABET, *own]))) or "?"

    def _routes(self, tree):
        """Texts that pass through every alternative. Each is a list of pieces, and a piece lists its spellings."""
        routes = [[]]
        for kind, value in tree:
            if kind in CHARACTERS:
                ways = [[self._spellings((kind, value))]]
            elif kind is op.BRANCH:
                every = [way for part in value[1] for way in self._routes(part)]
                ways = every[:1] + [way for way in every[1:] if any(isinstance(piece, list) for piece in way)]
            elif kind in REPEATS:
                ways = [way * max(value[0], 1) for way in self._routes(value[2])]
                if value[1] == op.MAXREPEAT:
                    ways = [[list(piece) for piece in way] for way in ways]
                ways += [] if value[0] else [[]]
            elif kind in (op.ASSERT, op.ASSERT_NOT):
                ways = [[], *(self._routes(value[1]) if value[0] > 0 else [])]
            else:
                ways = self._routes(_parts(kind, value)[0]) if _parts(kind, value) else [[]]
            routes = [route + ways[0] for route in routes] + [routes[0] + way for way in ways[1:]]
        return routes

    def hard_texts(self):
        """Pairs of an opening and what to repeat after it: each stretch of each route that borders on a repeat."""
        found = set()
        for route in self._routes(self.tree):
            plain = [piece[0] for piece in route]
            repeated = [at for at, piece in enumerate(route) if isinstance(piece, list)]
            edges = {0, *repeated, *(at + 1 for at in repeated), len(route) - 1} if repeated else ()
            for start, end in product(edges, repeat=2):
                if start < end:
                    found.add(("".join(plain[:start]), "".join(plain[start:end])))
            for at in repeated:
                found.update(("".join(plain[:at]), spelling) for spelling in route[at])
                found.update(("", "".join(plain[:at]) + spelling) for spelling in route[at][:4])
        return sorted(found)
