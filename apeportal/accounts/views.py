"""An admin's pages for people, their tokens and teams, and the challenge that a passkey approves with."""

import secrets
from collections import Counter
from functools import partial

from django.contrib import messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST
from django_filters import CharFilter, FilterSet

from apeportal.accounts import actions
from apeportal.accounts.credentials import CHALLENGE_KEY, request_options, site_of
from apeportal.accounts.forms import MemberForm, PersonForm, TeamForm, TokenForm
from apeportal.accounts.models import Membership, Team
from apeportal.accounts.teams import described, remove_team, save_team
from apeportal.web.edits import edited
from apeportal.web.lists import filtered, listing
from apeportal.web.pages import page, submitted
from apeportal.web.submissions import TICKET_PARAMETER, redirect_carrying, take_carried
from apeportal.workspaces.actors import Actor, Role


class MemberFilter(FilterSet):
    q = CharFilter(method="by_name_or_email")

    def by_name_or_email(self, members: QuerySet[Membership], name: str, text: str) -> QuerySet[Membership]:
        return members.filter(Q(user__username__icontains=text) | Q(user__email__icontains=text))


def _member_page(request: HttpRequest, actor: Actor, pk: int, form: MemberForm, token_form: TokenForm) -> HttpResponse:
    members = Membership.objects.of(actor.workspace).select_related("user")
    member = members.find(pk=pk)

    def stored() -> dict[str, object]:
        now = members.find(pk=pk)
        return {"email": now.user.email, "roles": now.roles, "repositories": now.repositories, "aliases": now.aliases}

    if edited(actor, form, stored, partial(actions.change_member, actor, member)):
        messages.success(request, f"Saved {member.user.username}.")
        return redirect("members")
    if token := submitted(token_form, partial(actions.add_token, actor, member)):
        return redirect_carrying(request, reverse("member", args=[pk]), token=token)
    context = {
        "member": member,
        "tokens": actions.tokens_of(actor.workspace).filter(member=member),
        "form": form,
        "token_form": token_form,
        "secret": take_carried(request),
        "secret_was_shown": TICKET_PARAMETER in request.GET,
    }
    return render(request, "accounts/member.html", context)


@page(Role.ADMIN)
def members(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = PersonForm(request.POST or None)
    password = actions.new_password()
    if member := submitted(form, partial(actions.add_member, actor, password=password)):
        if member.user.check_password(password):
            return redirect_carrying(request, reverse("member", args=[member.pk]), password=password)
        messages.success(request, f"Added {member.user.username}, who keeps the password of their other workspace.")
        return redirect("member", member.pk)
    rows = Membership.objects.of(actor.workspace).select_related("user")
    rows = filtered(MemberFilter(request.GET, rows))
    orders = {"name": "user__username", "seen": "user__last_login"}
    found = listing(request, rows.prefetch_related("tokens"), orders, "name")
    teams = Team.objects.of(actor.workspace).order_by("name")
    return render(request, "accounts/members.html", {"page": found, "form": form, "teams": teams})


@page(Role.ADMIN)
def member(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    return _member_page(request, actor, pk, MemberForm(request.POST or None), TokenForm())


@page(Role.ADMIN)
@require_POST
def add_token(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    return _member_page(request, actor, pk, MemberForm(), TokenForm(request.POST))


@page(Role.ADMIN)
@require_POST
def revoke_token(request: HttpRequest, actor: Actor, pk: int, token: int) -> HttpResponse:
    actions.revoke_token(actor, token)
    messages.success(request, "The token is revoked.")
    return redirect("member", pk)


@page(Role.ADMIN)
@require_POST
def reset_password(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    member = Membership.objects.of(actor.workspace).find(pk=pk)
    return redirect_carrying(request, reverse("member", args=[pk]), password=actions.reset_password(actor, member))


@page(Role.ADMIN)
@require_POST
def remove(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    member = Membership.objects.of(actor.workspace).find(pk=pk)
    actions.remove_member(actor, member)
    messages.success(request, f"Removed {member.user.username}.")
    return redirect("members")


@page(Role.ADMIN)
def teams(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = TeamForm(request.POST or None)
    if added := submitted(form, partial(save_team, actor, None)):
        messages.success(request, f"Added the team {added.name}.")
        return redirect("teams")
    found = listing(request, Team.objects.of(actor.workspace), {"name": "name"}, "name")
    sizes = Counter(
        pk for ids in Membership.objects.of(actor.workspace).values_list("team_ids", flat=True) for pk in ids
    )
    rows = [(team, sizes[team.pk]) for team in found.rows]
    return render(request, "accounts/teams.html", {"page": found, "rows": rows, "form": form})


@page(Role.ADMIN)
def team(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    known = Team.objects.of(actor.workspace)
    row = known.find(pk=pk)
    form = TeamForm(request.POST or None)
    if saved := edited(actor, form, lambda: described(known.find(pk=pk)), partial(save_team, actor, row)):
        messages.success(request, f"Saved the team {saved.name}.")
        return redirect("teams")
    return render(request, "accounts/team.html", {"team": row, "form": form})


@page(Role.ADMIN)
@require_POST
def disband(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    row = Team.objects.of(actor.workspace).find(pk=pk)
    remove_team(actor, row)
    messages.success(request, f"Removed the team {row.name}.")
    return redirect("teams")


@require_POST
@page()
def approval_challenge(request: HttpRequest, actor: Actor) -> HttpResponse:
    challenge = secrets.token_bytes(32)
    options = request_options(actor, site_of(request), challenge)
    request.session[CHALLENGE_KEY] = {"challenge": challenge.hex(), "at": timezone.now().isoformat()}
    return JsonResponse(options)
