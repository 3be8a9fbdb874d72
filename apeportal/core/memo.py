"""Remembering what pure functions gave, from one pass over some input to the next."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_UNKNOWN = object()


class Memo:
    """It keeps only what the latest pass asked for. Its owner decides how long that lives, since it can be log text."""

    def __init__(self) -> None:
        self.known: dict[tuple[Hashable, ...], Any] = {}
        self.earlier: dict[tuple[Hashable, ...], Any] = {}

    @contextlib.contextmanager
    def one_pass(self) -> Iterator[None]:
        self.earlier, self.known = self.known, {}
        token = _in_use.set(self)
        try:
            yield
        finally:
            _in_use.reset(token)
            self.earlier = {}


_in_use: ContextVar[Memo | None] = ContextVar("memo", default=None)


def remembered(function: Function) -> Function:
    """During a memo's pass, gives equal arguments the same result. Nobody may change an argument or the result."""
    name = f"{function.__module__}.{function.__qualname__}"

    @functools.wraps(function)
    def recall(*arguments: Hashable) -> Any:
        if (memo := _in_use.get()) is None:
            return function(*arguments)
        key = (name, *arguments)
        result = memo.earlier.get(key, _UNKNOWN)
        if result is _UNKNOWN and (result := memo.known.get(key, _UNKNOWN)) is _UNKNOWN:
            result = function(*arguments)
        memo.known[key] = result
        return result

    return cast(Function, recall)
