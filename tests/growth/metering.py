"""Counting work, where a tracer would miss what one line does in C.

The packages are loaded a second time with their syntax rewritten. Each call of a function and each turn of a loop
costs a step. A test with `in`, a slice, a concatenation and a call into foreign code each cost the length of what
they read or build, unless the call is known to touch only a part.
"""

import ast
import importlib
import re
import sys
from collections import deque
from importlib.machinery import PathFinder, SourceFileLoader
from types import SimpleNamespace
from unittest.mock import patch

PACKAGES = ("evidence.findings", "evidence.formats")
TEXTS = (str, bytes, bytearray)
SCANNED = (*TEXTS, list, tuple, deque)
SIZED = (*SCANNED, dict, set, frozenset)
# One step of Python takes about as long as C takes over this many characters.
STEP = 20
FIXED_COST = {
    "add", "append", "bisect_left", "bool", "endswith", "enumerate", "filter", "get", "getattr", "group", "groupby",
    "isinstance", "items", "iter", "keys", "len", "map", "next", "pairwise", "popitem", "popleft", "reversed",
    "setdefault", "startswith", "type", "values", "zip",
}  # fmt: skip
READ_ARGUMENTS_ONLY = {"extend", "update", "isdisjoint", "intersection"}


def _size(value, kinds=SIZED):
    if not isinstance(value, kinds):
        return 0
    return len(value) if isinstance(value, TEXTS) else STEP * len(value)


class Meter:
    def __init__(self):
        self.work = 0
        self.modules = []
        # Each function that was loaded and has not yet run.
        self.unused = set()

    def step(self):
        self.work += STEP
        return True

    def scanned(self, container):
        self.work += _size(container, SCANNED)
        return container

    def built(self, value):
        self.work += _size(value)
        return value

    def copied(self, value):
        self.work += _size(value, (str, bytes, tuple))

    def _searched(self, pattern, name, text, start=0, end=sys.maxsize):
        if name == "finditer":
            return self._each_match(pattern, text, start, min(end, len(text)))
        found = getattr(pattern, name)(text, start, end)
        self.work += (found.end() if found else min(end, len(text)) if name == "search" else start) - start
        return found

    def _each_match(self, pattern, text, start, end):
        for found in pattern.finditer(text, start, end):
            self.work += found.end() - start
            start = found.end()
            yield found
        self.work += end - start

    def call(self, function, /, *arguments, **named):
        name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
        if isinstance(owner, re.Pattern) and name in ("match", "fullmatch", "search", "finditer"):
            return self._searched(owner, name, *arguments)
        result = function(*arguments, **named)
        if name in FIXED_COST or (getattr(function, "__module__", None) or "").startswith(PACKAGES):
            return result
        if name == "pop":
            self.work += _size(owner, list) if arguments == (0,) else 0
        elif name in ("find", "count") and len(arguments) == 3:
            self.work += arguments[2] - arguments[1]
        elif name == "raw_decode":
            self.work += result[1] - arguments[1]
        else:
            self.work += sum(map(_size, (result, *arguments))) + (name not in READ_ARGUMENTS_ONLY) * _size(owner)
        return result


def clear_caches(modules):
    for module in modules:
        for value in vars(module).values():
            if hasattr(value, "cache_clear"):
                value.cache_clear()


def _charge(method, *arguments, named=()):
    return ast.Call(ast.Attribute(ast.Name("meter", ast.Load()), method, ast.Load()), list(arguments), list(named))


class Rewriter(ast.NodeTransformer):
    """The commonest charges are written out and the free calls left alone, since a call of the meter is slow."""

    def __init__(self, meter, module):
        self.meter, self.module = meter, module
        self.own_names = set()

    def visit_Module(self, node):
        for statement in node.body:
            if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                self.own_names.add(statement.name)
            elif isinstance(statement, ast.ImportFrom) and statement.module.startswith(PACKAGES):
                self.own_names.update(name.asname or name.name for name in statement.names)
        return self.generic_visit(node)

    def visit_FunctionDef(self, node):
        name = f"{self.module}.{node.name}"
        self.meter.unused.add(name)
        self.generic_visit(node).body[:0] = ast.parse(f"meter.work += {STEP}; meter.unused.discard({name!r})").body
        return node

    def visit_For(self, node):
        self.generic_visit(node).body[:0] = ast.parse(f"meter.work += {STEP}").body
        return node

    visit_While = visit_For

    def visit_comprehension(self, node):
        self.generic_visit(node).ifs.insert(0, _charge("step"))
        return node

    def visit_Compare(self, node):
        if isinstance(self.generic_visit(node).ops[-1], ast.In | ast.NotIn):
            node.comparators[-1] = _charge("scanned", node.comparators[-1])
        return node

    def visit_Subscript(self, node):
        is_copy = isinstance(self.generic_visit(node).slice, ast.Slice) and isinstance(node.ctx, ast.Load)
        return _charge("built", node) if is_copy else node

    def visit_BinOp(self, node):
        return _charge("built", self.generic_visit(node))

    def visit_JoinedStr(self, node):
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.visit(part.value)
        return _charge("built", node)

    def visit_Starred(self, node):
        if isinstance(self.generic_visit(node).ctx, ast.Load):
            node.value = _charge("built", node.value)
        return node

    def visit_AugAssign(self, node):
        """Adding to a string copies it, and adding to a list or a set does not."""
        target = ast.parse(ast.unparse(node.target), mode="eval").body
        self.generic_visit(node).value = _charge("built", node.value)
        return [node, ast.Expr(_charge("copied", target))]

    def visit_Call(self, node):
        if ast.unparse(node.func) == "super":
            return node
        match self.generic_visit(node).func:
            case ast.Name(id=name) if name in self.own_names:
                return node
            case ast.Name(id=name) | ast.Attribute(attr=name) if name in FIXED_COST:
                return node
        return _charge("call", node.func, *node.args, named=node.keywords)


def metered(*names):
    """A meter, and these modules as copies that charge it."""
    meter = Meter()

    class Loader(SourceFileLoader):
        def exec_module(self, module):
            meter.modules.append(module)
            tree = Rewriter(meter, self.name).visit(ast.parse(self.get_source(self.name)))
            module.meter = meter
            exec(compile(ast.fix_missing_locations(tree), self.path, "exec"), vars(module))

    def find_spec(name, path, target=None):
        if name.startswith(PACKAGES) and (spec := PathFinder.find_spec(name, path)):
            spec.loader = Loader(name, spec.origin)
            return spec
        return None

    for name in names:
        importlib.import_module(name)  # so that whatever else they import is loaded once, and stays
    finders = [SimpleNamespace(find_spec=find_spec), *sys.meta_path]
    with patch.dict(sys.modules), patch.dict(vars(sys.modules["evidence"])), patch.object(sys, "meta_path", finders):
        for loaded in [name for name in sys.modules if name.startswith(PACKAGES)]:
            del sys.modules[loaded]
        return meter, [importlib.import_module(name) for name in names]
