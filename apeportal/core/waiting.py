"""Whether this thread may wait for slow work, such as the findings of a large log.

Commands and jobs may. A web server's threads are few, and must stay free to answer about other things.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

from apeportal.errors import Refusal

Turn = Callable[[], contextlib.AbstractContextManager[bool]]

SECONDS_FOR_A_TURN = 3

_few_turns = threading.BoundedSemaphore(3)
_thread = threading.local()


class HandedOver(Refusal):
    """The web server repeats the request on a thread that may wait, so no client sees this."""

    status = 202


@contextlib.contextmanager
def few_at_a_time() -> Iterator[bool]:
    """A turn for at most three threads at once. Yields False if none comes free soon."""
    has_turn = _few_turns.acquire(timeout=SECONDS_FOR_A_TURN)
    try:
        yield has_turn
    finally:
        if has_turn:
            _few_turns.release()


def hand_over() -> contextlib.AbstractContextManager[bool]:
    """A turn that never comes: the request goes to a thread that may wait."""
    raise HandedOver("The answer needs slow work.")


def limit_thread(turn: Turn) -> None:
    """Sets how this thread gets its turn to wait."""
    _thread.turn = turn


def turn_to_wait() -> contextlib.AbstractContextManager[bool]:
    """Yields False if this thread must go on without the slow work."""
    return _thread.turn() if hasattr(_thread, "turn") else contextlib.nullcontext(True)
