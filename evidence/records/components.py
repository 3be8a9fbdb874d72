"""Reading the component ids that logs, statements and subjects list."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from django.db.models import QuerySet

from apeportal.workspaces.compiled import compiled
from apeportal.workspaces.models import Workspace
from evidence.formats.components import Kind
from evidence.records.models import Component

KIND_LABELS = {
    Kind.HARNESS: "Harness",
    Kind.AGENT: "Agent",
    Kind.MODEL: "Model",
    Kind.MCP_SERVER: "MCP server",
    Kind.TOOL: "Tool",
    Kind.PACKAGE: "Package",
    Kind.CONTEXT: "Context",
}


@compiled("bigint")
def _components(workspace: Workspace, ids: Collection[int]) -> QuerySet[Component]:
    return Component.objects.of(workspace).filter(pk__in=ids)


def components_by_id(workspace: Workspace, ids: Iterable[int]) -> dict[int, Component]:
    return {component.pk: component for component in _components(workspace, set(ids))}


def grouped(components: Iterable[Component]) -> list[tuple[str, list[Component]]]:
    """By kind, for display. Each thing appears once for each of its versions, and without one only if it has none."""
    things: dict[tuple[str, str], dict[str, Component]] = defaultdict(dict)
    for component in sorted(components, key=lambda c: (c.key, c.use != "used", c.pk)):
        things[component.kind, component.key].setdefault(component.version, component)
    shown = [c for versions in things.values() for version, c in versions.items() if version or len(versions) == 1]
    groups = [(label, [c for c in shown if c.kind == kind]) for kind, label in KIND_LABELS.items()]
    return [group for group in groups if group[1]]
