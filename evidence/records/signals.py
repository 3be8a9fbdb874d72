"""How higher packages take part in an act of this one."""

from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.dispatch import Signal

# With `workspace` and the `prepared` logs that are new, before the write lock is taken.
logs_staged = Signal()
# With `actor`, `logs` and by digest those as `prepared`, in the import's transaction, before anyone can read them.
logs_arrived = Signal()
# With `actor`, `connection` and `digests`, when a sync has found erased logs in a registry that allows erasing.
erased_logs_found = Signal()
# With `workspace` and the ids of `statements` that arrived or changed their standing, inside that transaction.
statements_revised = Signal()


# With `actor` and `logs`, inside the transaction of `reindex`. Their events may have moved, so whatever a higher
# package derived from them is due again.
logs_reread = Signal()

# What the receivers in `reviews.retention.apps` return.
RETENTION_HAS_ACTED = object()


def send_requiring_retention(signal: Signal, sender: type, **arguments: Any) -> None:
    """Sends the signal, and fails unless retention received it. So a lost receiver cannot undo an erasure."""
    answers = [answer for _, answer in signal.send(sender, **arguments)]
    if RETENTION_HAS_ACTED not in answers:
        raise ImproperlyConfigured("Retention's receivers are not connected, so no log can be imported safely.")
