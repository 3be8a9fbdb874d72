from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django_filters import CharFilter, FilterSet
from django_htmx.http import HttpResponseClientRefresh

from apeportal.jobs.models import Job
from apeportal.jobs.runner import cancel_job
from apeportal.web.lists import filtered, listing
from apeportal.web.pages import page
from apeportal.workspaces.actors import READERS, Actor


class JobFilter(FilterSet):
    state = CharFilter()


@page(*READERS)
def jobs(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = Job.objects.of(actor.workspace).select_related("user").defer("result", "arguments")
    rows = filtered(JobFilter(request.GET, rows))
    found = listing(request, rows, {"started": "created_at", "title": "title"}, "-started")
    return render(request, "jobs/list.html", {"page": found, "states": Job.State.values})


@page(*READERS)
def progress(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    """Polled by jobs/progress.html, which reloads its page once the job has finished."""
    job = Job.objects.of(actor.workspace).find(pk=pk)
    if request.method == "POST":
        cancel_job(actor, job)
        return redirect("jobs")
    return HttpResponseClientRefresh() if job.is_finished else render(request, "jobs/progress.html", {"job": job})
