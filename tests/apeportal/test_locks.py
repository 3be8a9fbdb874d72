import contextlib

import pytest
from django.db import transaction

from apeportal.db.locks import holds_write_lock, writing, writing_if_free
from apeportal.db.prepared import execute


@pytest.mark.parametrize("take", [writing, writing_if_free])
def test_an_outer_transaction_keeps_the_write_lock_until_it_ends(portal, take):
    with transaction.atomic():
        assert not holds_write_lock()
        with take(portal.workspace):
            assert holds_write_lock()
        assert holds_write_lock()
    assert not holds_write_lock()


def fail_while_writing(workspace):
    with contextlib.suppress(ZeroDivisionError), writing(workspace):
        raise ZeroDivisionError


def test_a_rollback_releases_only_the_write_lock_that_it_covers(portal):
    fail_while_writing(portal.workspace)
    with transaction.atomic():
        assert not holds_write_lock()
        fail_while_writing(portal.workspace)
        assert not holds_write_lock()
    with writing(portal.workspace):
        fail_while_writing(portal.workspace)
        assert holds_write_lock()


def test_plain_sql_does_not_run_in_a_failed_transaction(portal):
    with transaction.atomic():
        transaction.set_rollback(True)
        with pytest.raises(transaction.TransactionManagementError):
            execute("SELECT 1")
