import contextlib
import gc
from collections.abc import Iterator


def collect_rarely() -> None:
    """Parsing makes millions of short-lived objects and few cycles, on which the default threshold wastes time."""
    gc.set_threshold(50_000, 20, 20)


@contextlib.contextmanager
def collecting_hardly_ever() -> Iterator[None]:
    """For a command that keeps thousands of parsed files in hand, which every collection would go through."""
    before = gc.get_threshold()
    gc.set_threshold(1_000_000, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
