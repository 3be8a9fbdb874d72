"""Where higher packages take part in an import. Imports run one way, so this package cannot call them.

Each signal names its receivers, which their apps' `ready` connects.
"""

from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.dispatch import Signal

# With `workspace` and the `prepared` logs that are new, before the write lock is taken.
# Receiver: reviews.retention.apps.on_logs_staged.
logs_staged = Signal()

# With `actor`, `logs` and by digest those as `prepared`, in the import's transaction, before anyone can read them.
# Receivers: reviews.assessments.findings.queue_new_logs and reviews.retention.apps.on_logs_arrived.
logs_arrived = Signal()

# With `workspace` and the ids of `statements` that arrived or whose trust changed, inside that transaction.
# Receiver: evidence.runtime.receipts.revise_awaiting.
statements_revised = Signal()

# With `actor`, `origin` and `files`, from an import that is no sync, before it replaces what was known of them.
# Receiver: evidence.sync.pull.on_import.
copies_read = Signal()

# With `actor`, `connection` and `digests`, when a sync has found erased logs in a registry that allows erasing.
# Receiver: reviews.retention.apps.on_erased_logs_found.
erased_logs_found = Signal()

# What the receivers in `reviews.retention.apps` return.
RETENTION_HAS_ACTED = object()


def send_requiring_retention(signal: Signal, sender: type, **arguments: Any) -> None:
    """Sends the signal, and fails unless retention received it. So a lost receiver cannot undo an erasure."""
    answers = [answer for _, answer in signal.send(sender, **arguments)]
    if RETENTION_HAS_ACTED not in answers:
        raise ImproperlyConfigured("Retention's receivers are not connected, so no log can be imported safely.")
