"""The names under which rows refer to functions, so that a function can be renamed or moved without a migration.

Jobs and their parts are stored with these names: never change one. When a function moves, change only its path here.
The paths are strings because the apps lie above the platform, and a command should load only the work that it runs.
"""

from collections.abc import Callable
from typing import Any

from django.utils.module_loading import import_string

FUNCTIONS = {
    # Jobs
    "access.export": "reviews.retention.erasure.access.export",
    "advisories.read": "evidence.impact.feeds.read_new_feed",
    "audit.run": "reviews.operations.audit.audit_job",
    "erasure.check_waiting": "reviews.retention.erasure.search.return_waiting_now",
    "erasure.count": "reviews.retention.erasure.preview.recount",
    "erasure.run": "reviews.retention.erasure.tasks.carry_out",
    "erasure.search": "reviews.retention.erasure.search.search",
    "impact.export": "evidence.impact.exports.make_export",
    "impact.freeze": "evidence.impact.frozen.run_freeze",
    "incident.scan": "evidence.impact.secret_scan.list_secrets",
    "registry.sync": "evidence.sync.actions.sync_job",
    "replay.call": "evidence.runtime.replays.call_adapter",
    "report.export": "reviews.reports.tasks.make_export",
    "retention.preview": "reviews.retention.actions.preview",
    "retention.sweep": "reviews.retention.expiry.sweep",
    "text.search": "evidence.impact.text_search.run_text_search",
    # What is called when a job fails
    "erasure.failed": "reviews.retention.erasure.actions.mark_incomplete",
    # Parts of jobs
    "erasure.copies_part": "reviews.retention.erasure.tasks.erase_share_outside",
    "erasure.logs_part": "reviews.retention.erasure.tasks.erase_share",
    "registry.sync_part": "evidence.sync.pull.pull_part",
    "text.scan_part": "evidence.records.text_search.scan_part",
    # How a part of a text search gets its terms, and finds them
    "erasure.finder": "reviews.retention.erasure.mentions.MentionCounter",
    "erasure.terms": "reviews.retention.erasure.search.mentions_of",
    "text.finder": "evidence.formats.matching.Finder",
    "text.terms": "evidence.impact.text_search.terms_of_search",
}


def dotted_path(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"


def name_of(function: Callable[..., Any]) -> str:
    """The name to store for a function. It must be in the table."""
    path = dotted_path(function)
    for name, listed_path in FUNCTIONS.items():
        if listed_path == path:
            return name
    raise LookupError(f"{path} has no name in {__name__}.FUNCTIONS")


def function_named(name: str) -> Any:
    return import_string(FUNCTIONS[name])
