from functools import partial
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.accounts.models import Membership
from apeportal.text import storable
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import Actor, Role
from evidence.records.widgets import PatternInput
from evidence.runtime.adapters import DEFAULT_TIMEOUT, add_adapter, remove_adapter
from evidence.runtime.allowances import allow_reporter, disallow_reporter
from evidence.runtime.models import Adapter, Allowance


class ForReporter(forms.Form):
    reporter = forms.CharField(help_text="The user whose tokens the runtime holds.")

    def __init__(self, request: HttpRequest, prefix: str, collectors: list[str]) -> None:
        data: Any = request.POST if request.POST.get("act") == prefix else None
        super().__init__(data, prefix=prefix)
        self.fields["reporter"].widget = forms.Select(choices=[(name, name) for name in collectors])


class NewAllowance(ForReporter):
    repository = forms.CharField(
        widget=PatternInput, help_text="Such as git.example.com/shop/*. A lone * is every gate, for cases too."
    )


class NewAdapter(ForReporter):
    name = forms.CharField()
    url = forms.CharField(label="Address", help_text="The portal posts its signed requests here.")
    timeout = forms.IntegerField(label="Seconds until the variant is due", initial=DEFAULT_TIMEOUT)


@page(Role.ADMIN)
def runtimes(request: HttpRequest, actor: Actor) -> HttpResponse:
    members = Membership.objects.of(actor.workspace).filter(roles__contains=[Role.COLLECTOR])
    collectors = sorted(members.values_list("user__username", flat=True))
    allowing, adding = NewAllowance(request, "allow", collectors), NewAdapter(request, "add", collectors)

    def named(field: str) -> str:
        return storable(request.POST.get(field, ""))

    act = named("act")
    if act == "disallow":
        disallow_reporter(actor, named("reporter"), named("repository"))
    elif act == "remove":
        remove_adapter(actor, named("name"))
    added = submitted(allowing, partial(allow_reporter, actor)) or submitted(adding, partial(add_adapter, actor))
    if added or act in ("disallow", "remove"):
        return redirect("runtimes")
    context = {
        "allowances": Allowance.objects.of(actor.workspace).select_related("reporter").order_by("pk"),
        "adapters": Adapter.objects.of(actor.workspace)
        .filter(removed_at=None)
        .select_related("reporter")
        .order_by("name"),
        "allowing": allowing,
        "adding": adding,
    }
    return render(request, "runtime/runtimes.html", context)
