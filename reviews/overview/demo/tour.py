"""What the demo's first page suggests trying."""

from typing import Any

from apeportal.workspaces.models import Workspace
from evidence.records.models import Subject
from reviews.overview.demo.company import ALTERED, CLEAN, CUSTOMER, MISLED


def tour(workspace: Workspace) -> dict[str, Any]:
    stops = {CLEAN.title: "clean", MISLED.title: "misled", ALTERED.title: "altered"}
    subjects = Subject.objects.of(workspace).filter(title__in=stops)
    return {stops[subject.title]: subject for subject in subjects} | {"customer": CUSTOMER}
