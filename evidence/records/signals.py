"""How higher packages take part in an act of this one."""

from django.dispatch import Signal

# With `workspace` and the `prepared` logs that are new, before the write lock is taken.
logs_staged = Signal()
# With `actor`, `logs` and by digest those as `prepared`, in the import's transaction, before anyone can read them.
logs_arrived = Signal()
# With `workspace` and `logs`, before the write lock is taken: the last chance to read them.
deletion_planned = Signal()
# With `actor` and `logs`, inside the deletion's transaction.
before_deletion = Signal()
# With `workspace` and the ids of `statements` that arrived or changed their standing, inside that transaction.
statements_revised = Signal()


# With `actor` and `logs`, inside the transaction of `reindex`. Their events may have moved, so whatever a higher
# package derived from them is due again.
logs_reread = Signal()
