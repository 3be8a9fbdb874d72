"""Trying again after a failure that may pass, and how long to wait in between.

`retry` waits in this process. Work that waits in the database, such as a notice, takes its next time from `backoff`.
"""

import math
import random
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import httpx

Result = TypeVar("Result")

# HTTP statuses after which the same request may well succeed.
TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)


def backoff(failures: int, *, first: float, longest: float = math.inf, factor: int = 2) -> float:
    """The seconds to wait after this many failures in a row: `first` after one, and `factor` times more after each."""
    exponent = min(failures - 1, 64)  # a larger power could overflow a float
    return min(first * factor**exponent, longest)


def retry_after(header: str | None) -> int | None:
    """The seconds that a Retry-After header asks for, as a number or as a date. None if it says neither."""
    try:
        seconds = int(header or "")
    except ValueError:
        try:
            seconds = round(parsedate_to_datetime(header or "").timestamp() - time.time())
        except (ValueError, OverflowError):
            return None
    return max(seconds, 0)


def retry(
    call: Callable[[], Result],
    *,
    when: Callable[[Result | BaseException], bool],
    pause: Callable[[int, Result | BaseException], float],
    attempts: float = math.inf,
) -> Result:
    """Repeats `call` while `when` holds for its outcome. Returns its last result, or raises its last error.

    An outcome is what the call returned or raised. `pause` takes the number of failures so far and the last outcome,
    and gives the seconds to wait.
    """
    import tenacity  # slow to import, and most commands never get here

    def outcome(state: tenacity.RetryCallState) -> Result | BaseException:
        assert state.outcome
        return state.outcome.exception() or state.outcome.result()

    retrying = tenacity.Retrying(
        retry=lambda state: when(outcome(state)),
        wait=lambda state: pause(state.attempt_number, outcome(state)),
        stop=lambda state: state.attempt_number >= attempts,
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )
    return retrying(call)


def retry_request(send: "Callable[[], httpx.Response]", attempts: int) -> "httpx.Response":
    """Repeats an HTTP request that is safe to repeat, while it does not get through or meets a temporary status."""
    import httpx

    def is_temporary(outcome: httpx.Response | BaseException) -> bool:
        if isinstance(outcome, httpx.Response):
            return outcome.status_code in TEMPORARY_STATUSES
        return isinstance(outcome, httpx.TransportError)

    def pause(failures: int, _: object) -> float:
        # At random, so that many clients which failed together do not come back together.
        return random.uniform(0, backoff(failures, first=0.5, longest=15))

    return retry(send, when=is_temporary, pause=pause, attempts=attempts)
