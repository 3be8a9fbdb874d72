from django.db.models import Count
from django.http import HttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from rest_framework.request import Request

from apeportal.jobs.models import Job
from apeportal.web.endpoints import Endpoint
from evidence.records.models import Log
from evidence.sync.models import Connection
from reviews.gate.models import Review, Sweep


class Metrics(Endpoint):
    roles = ()

    @extend_schema(responses={(200, "text/plain"): OpenApiTypes.STR})
    def get(self, request: Request) -> HttpResponse:
        """The workspace's gauges, for Prometheus. They come from the database, so every web server gives the same."""
        self.actor.require_everywhere()
        workspace = self.actor.workspace
        registry = CollectorRegistry()

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, namespace="apeportal", registry=registry)

        for name, model in (("logs", Log), ("jobs", Job), ("reviews", Review)):
            by_state = gauge(name, f"The number of {name} in each state.", "state")
            counts = dict(model.objects.of(workspace).values_list("state").annotate(Count("pk")))
            for state in model.State.values:
                by_state.labels(state).set(counts.get(state, 0))
        synced = gauge("registry_synced_timestamp_seconds", "When a registry last synced without error.", "registry")
        failing = gauge("registry_failing", "1 if a registry's last sync failed.", "registry")
        for connection in Connection.objects.of(workspace):
            synced.labels(connection.name).set(connection.synced_at.timestamp() if connection.synced_at else 0)
            failing.labels(connection.name).set(bool(connection.error))
        judged = Sweep.objects.of(workspace).values_list("clock", flat=True).first() or 0
        gauge("unjudged_changes", "Changes whose verdicts have not been worked out yet.").set(workspace.clock - judged)
        return HttpResponse(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)


urlpatterns = [path("metrics/", Metrics.as_view())]
