"""Calling a function on hostile input in a helper process, with a cap on processor time and memory.

The cap grows with the input's size. It counts processor time, so a busy machine never puts good input over it.
Each calling thread gets a helper to itself, so nobody waits behind a costly input. Helpers have no Django: a
function, its arguments and its result must pickle, and its module must import without settings.
"""

import contextlib
import logging
import os
import pickle
import resource
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from apeportal.core.logs import without_message
from apeportal.core.processes import collect_rarely
from apeportal.errors import Refusal, TooLarge, Unavailable

MB = 2**20
BASE_SECONDS = 5.0
SECONDS_PER_MB = 4.0
BASE_MEMORY = 512 * MB
# The findings of a log of nothing but short shell commands take about 30.
MEMORY_PER_BYTE = 40
IDLE_SECONDS = 60
# Helpers hold no lock and can fill every core, so they give way to requests and to whoever stores their results.
NICENESS = 5
# Python gives little memory back, so a helper that was given more input than this is not used again.
LARGEST_KEPT = 16 * MB

# How a helper ends. Native code aborts or crashes when it is refused memory. Any other end came from outside.
OUT_OF_MEMORY = 3
MEMORY_ENDS = (OUT_OF_MEMORY, -signal.SIGABRT, -signal.SIGSEGV)
TIME_END = -signal.SIGPROF

Result = TypeVar("Result")

logger = logging.getLogger(__name__)


class OverBudget(TooLarge):
    """The input is at fault, and trying again would end the same way."""


class Interrupted(Unavailable):
    """The helper was stopped from outside, which says nothing about the input."""


class Crashed(Refusal):
    """The function raised an error. Only its type and place come back, since its message could quote the input."""

    status = 500


@dataclass(frozen=True)
class Call:
    arguments: tuple[Any, ...]
    # The input's size in bytes.
    size: int
    # A lower cap on processor time, for a caller that cannot wait for the whole budget.
    most_seconds: float = float("inf")
    # For a function that opens several inputs one after another: how many. `size` is then the largest one's.
    inputs: int = 1

    @property
    def seconds(self) -> float:
        return min(BASE_SECONDS + SECONDS_PER_MB * self.inputs * self.size / MB, self.most_seconds)


def _size_of(calls: Sequence[Call]) -> int:
    """Calls with the very same first argument share one input."""
    return sum({tuple(map(id, call.arguments[:1])): call.size for call in calls}.values())


def _memory_for(calls: Sequence[Call]) -> int:
    return BASE_MEMORY + MEMORY_PER_BYTE * _size_of(calls)


def _send(connection: socket.socket, message: object) -> None:
    """Pickles go straight to and from the socket, so a log is not copied on its way."""
    with connection.makefile("wb") as stream:
        pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)


def _receive(connection: socket.socket) -> Any:
    with connection.makefile("rb") as stream:
        return pickle.load(stream)


class Helper:
    """One helper process. It ends when it has been idle for a while, or when this process does."""

    def __init__(self) -> None:
        self.connection, theirs = socket.socketpair()
        program = f"from apeportal.core.budget import serve; serve({theirs.fileno()}, {IDLE_SECONDS})"
        with theirs:
            try:
                self.process = subprocess.Popen(
                    [sys.executable, "-P", "-c", program],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,  # a dying library could print the input
                    process_group=0,
                )
            except OSError as error:
                self.connection.close()
                raise Interrupted(f"No process could be started to read it: {error.strerror}.") from None
        threading.Thread(target=self.process.wait, daemon=True).start()  # so that it leaves no zombie

    def ask(self, function: Callable[..., Any], calls: Sequence[Call]) -> list[Any] | None:
        """The outcomes, or None if the process ended first."""
        try:
            _send(self.connection, (function, [(call.arguments, call.seconds) for call in calls], _memory_for(calls)))
            return _receive(self.connection)
        except (EOFError, OSError, pickle.UnpicklingError):
            return None

    def close(self) -> int:
        """Returns its exit status."""
        with self.process:
            self.connection.close()
        return self.process.returncode


# The last one in is the first one out, so that helpers which only a burst needed fall idle and end.
_idle: list[Helper] = []
os.register_at_fork(after_in_child=_idle.clear)


def _use(helper: Helper, function: Callable[..., Any], calls: Sequence[Call]) -> list[Any] | int:
    """The outcomes, or the helper's exit status if it died on them."""
    try:
        outcomes = helper.ask(function, calls)
    except BaseException:
        helper.process.kill()
        helper.close()
        raise
    if outcomes is None:
        return helper.close()
    if _size_of(calls) <= LARGEST_KEPT:
        _idle.append(helper)
    else:
        helper.close()
    return outcomes


def _attempt(function: Callable[..., Any], calls: Sequence[Call]) -> list[Any] | int:
    """Runs the calls on an idle helper, or on a new one.

    An old helper may have ended while it was idle, or be full of what earlier input left. Then a new one tries.
    """
    try:
        old = _idle.pop()
    except IndexError:
        return _use(Helper(), function, calls)
    outcomes = _use(old, function, calls)
    if isinstance(outcomes, list) or outcomes == TIME_END:
        return outcomes
    return _use(Helper(), function, calls)


def _failure(status: int, call: Call) -> Refusal:
    if status == TIME_END:
        return OverBudget(f"Reading it takes more than its budget of {call.seconds:,.0f} seconds of processor time.")
    if status not in MEMORY_ENDS:
        return Interrupted("The process that was reading it was stopped. Try again.")
    if _possible_memory(_memory_for([call])) < _memory_for([call]):
        return Interrupted("There is not enough memory to read it.")
    return OverBudget(f"Reading it takes more than its budget of {_memory_for([call]) // MB:,} MB of memory.")


def run_each(function: Callable[..., Result], calls: Sequence[Call]) -> list[Result | Refusal]:
    """Each call's result or refusal, in order. They share one trip to a helper, and each has its own budget."""
    if not calls:
        return []
    outcomes = _attempt(function, calls)
    if isinstance(outcomes, list):
        for crash in (outcome for outcome in outcomes if isinstance(outcome, Crashed)):
            logger.error("Reading a log failed:\n%s", *crash.__notes__)
        return outcomes
    if len(calls) == 1:
        return [_failure(outcomes, calls[0])]
    return [run_each(function, [call])[0] for call in calls]


def run(function: Callable[..., Result], data: bytes, *arguments: Any) -> Result:
    """`function(data, *arguments)`, within the budget for that much data."""
    (outcome,) = run_each(function, [Call((data, *arguments), len(data))])
    if isinstance(outcome, Refusal):
        raise outcome
    return outcome


# The rest runs in the helper.


def _possible_memory(wanted: int) -> int:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    return wanted if hard_limit == resource.RLIM_INFINITY else min(wanted, hard_limit)


def _cap_memory(size: int) -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (_possible_memory(size), hard_limit))


def _outcome(function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float) -> Any:
    # The kernel ends the process when this timer runs out, even inside native code.
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return function(*arguments)
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
    except Refusal as refusal:
        return refusal
    except Exception as error:
        crash = Crashed(f"The portal failed on it ({type(error).__name__}).")
        crash.add_note(without_message(error))
        return crash
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


@contextlib.contextmanager
def uncharged() -> Iterator[None]:
    """Stops the clock for work that a process does once, whatever its input."""
    seconds_left, _ = signal.setitimer(signal.ITIMER_PROF, 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, seconds_left)


@contextlib.contextmanager
def room_to_pickle() -> Iterator[None]:
    """Pickling takes more stack for each level of nesting than parsing did."""
    recursion_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(4 * recursion_limit)
    try:
        yield
    finally:
        sys.setrecursionlimit(recursion_limit)


def _answer(connection: socket.socket) -> None:
    function, calls, memory = _receive(connection)
    _cap_memory(memory)
    outcomes = [_outcome(function, arguments, seconds) for arguments, seconds in calls]
    del calls
    try:
        with room_to_pickle():
            _send(connection, outcomes)
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
    _cap_memory(sys.maxsize)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def serve(descriptor: int, idle_seconds: float) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would be a copy of a log that erasure cannot find
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.nice(NICENESS)
    collect_rarely()
    connection = socket.socket(fileno=descriptor)
    requests = select.poll()
    requests.register(connection, select.POLLIN)
    while requests.poll(idle_seconds * 1000):
        _answer(connection)
    os._exit(0)
