"""Carrying an analysis from one snapshot to the next inside a helper. It needs no database."""

import contextlib
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol


class Progress(Protocol):
    """What an analysis of one snapshot leaves for a snapshot that begins with the same bytes."""

    def shrink(self) -> bool:
        """Drops what a later snapshot will not need, and tells whether the rest is worth saving."""


@dataclass
class Relay:
    """The calls for one chain share this, shortest first. A call that is tried again alone gets it anew."""

    function: Callable[[bytes, Any], Any]
    begin: Callable[[], Progress]
    # The progress on some beginning of the shortest.
    saved: bytes | None = None
    progress: Progress | None = None


def run_leg(longest: bytes, length: int, relay: Relay, saves: bool) -> tuple[Any, bytes | None]:
    """The result for a snapshot and, if it `saves`, the progress so far."""
    progress = relay.progress or (pickle.loads(relay.saved) if relay.saved else relay.begin())
    relay.progress = None  # a failure leaves it half changed
    result = relay.function(longest[:length], progress)
    relay.progress = progress
    with contextlib.suppress(RecursionError):
        if saves and progress.shrink():
            return result, pickle.dumps(progress, pickle.HIGHEST_PROTOCOL)
    return result, None
