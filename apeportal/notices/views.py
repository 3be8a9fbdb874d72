from functools import partial

from django.contrib import messages
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from apeportal.errors import Unavailable
from apeportal.notices.actions import add_channel, remove_channel, try_channel
from apeportal.notices.forms import ChannelForm
from apeportal.notices.models import Channel
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import Actor, Role


@page(Role.ADMIN)
def channels(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = ChannelForm(request.POST or None)
    if submitted(form, partial(add_channel, actor)):
        messages.success(request, "The channel is added. Send it a test.")
        return redirect("channels")
    rows = Channel.objects.of(actor.workspace).annotate(waiting=Count("notices")).order_by("name")
    return render(request, "notices/channels.html", {"form": form, "channels": rows})


@require_POST
@page(Role.ADMIN)
def change_channel(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    channel = Channel.objects.of(actor.workspace).find(pk=pk)
    if "remove" in request.POST:
        remove_channel(actor, channel)
        return redirect("channels")
    try:
        try_channel(actor, channel)
        messages.success(request, f"A test went to {channel.name}.")
    except Unavailable as error:
        messages.error(request, str(error))
    return redirect("channels")
