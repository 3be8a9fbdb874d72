"""Keeping logs, and deleting them.

`deletion` is the only module that deletes a log. Two things call it: `expiry`, when a retention rule's period has
ended, and `erasure`, on a person's request. Both ask `holds` first.

Each deletion is written to the `ledger` before it happens, and signed by `deletion_records` afterwards.
`registry_copies` deletes the copies outside the portal, `vacuum` clears blanked names from PostgreSQL's files, and
`successors` restricts a log that arrives later and repeats an erased session.
"""
