from functools import partial

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from apeportal.web.pages import page, submitted
from apeportal.web.submissions import redirect_carrying, take_carried
from apeportal.workspaces.actors import Actor, Role
from reviews.siem.actions import add_webhook, remove_webhook, retry_webhook
from reviews.siem.forms import WebhookForm
from reviews.siem.models import Webhook


@page(Role.ADMIN)
def webhooks(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = WebhookForm(request.POST or None)
    if secret := submitted(form, partial(add_webhook, actor)):
        return redirect_carrying(request, reverse("webhooks"), webhook=secret)
    rows = Webhook.objects.of(actor.workspace).order_by("name")
    return render(request, "siem/webhooks.html", {"form": form, "webhooks": rows, "secret": take_carried(request)})


@require_POST
@page(Role.ADMIN)
def change_webhook(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    webhook = Webhook.objects.of(actor.workspace).find(pk=pk)
    if "remove" in request.POST:
        remove_webhook(actor, webhook.name)
    else:
        retry_webhook(actor, webhook.name)
        messages.success(request, f"{webhook.name} will be tried again within a few seconds.")
    return redirect("webhooks")
