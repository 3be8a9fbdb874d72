"""An admin's pages for people and their tokens."""

from functools import partial

from django import forms
from django.contrib import messages
from django.contrib.postgres.forms import SimpleArrayField
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from apeportal.accounts import people, tokens
from apeportal.accounts.models import Membership
from apeportal.web.listing import listing
from apeportal.web.pages import page, submitted
from apeportal.workspaces.actors import Actor, Role

ROLES = {
    Role.REVIEWER.value: "Reviewer: reads, and signs off on escalations",
    Role.AUDITOR.value: "Auditor: reads, searches, opens incidents and places holds",
    Role.COMPLIANCE.value: "Compliance officer: reads, reports, sets retention and erases",
    Role.COLLECTOR.value: "Collector: uploads evidence and logs, and reads nothing",
    Role.ADMIN.value: "Admin: reads, and manages people, keys, registries and policies",
}


class MemberForm(forms.Form):
    email = forms.EmailField(label="E-mail address")
    roles = forms.MultipleChoiceField(
        choices=ROLES,
        widget=forms.CheckboxSelectMultiple,
        required=False,
        help_text="Someone with no role sees only their own processes.",
    )
    aliases = SimpleArrayField(
        forms.CharField(),
        required=False,
        help_text="Their other logins and e-mail addresses, separated by commas. "
        "They cannot approve work whose owner goes by one of these.",
    )


class PersonForm(MemberForm):
    name = forms.CharField(label="Sign-in name")
    field_order = ["name"]


class TokenForm(forms.Form):
    label = forms.CharField(label="What the token is for", max_length=100)


def _member_page(request: HttpRequest, member: Membership, **context: object) -> HttpResponse:
    shown = {
        "member": member,
        "tokens": member.tokens.order_by("-pk"),
        "form": MemberForm(initial={"email": member.user.email, "roles": member.roles, "aliases": member.aliases}),
        "token_form": TokenForm(),
        "secret_kind": "password",
    }
    return render(request, "accounts/member.html", shown | context)


@page(Role.ADMIN)
def members(request: HttpRequest, actor: Actor) -> HttpResponse:
    form, password = PersonForm(request.POST or None), people.new_password()
    if member := submitted(form, partial(people.add_member, actor, password=password)):
        return _member_page(request, member, secret=password if member.user.check_password(password) else None)
    rows = Membership.objects.of(actor.workspace).select_related("user")
    if query := request.GET.get("q", "").strip():
        rows = rows.filter(Q(user__username__icontains=query) | Q(user__email__icontains=query))
    counted = rows.annotate(live_tokens=Count("tokens", filter=Q(tokens__revoked_at=None)))
    found = listing(request, counted, {"name": "user__username", "seen": "user__last_login"}, "name")
    return render(request, "accounts/members.html", {"page": found, "form": form})


@page(Role.ADMIN)
def member(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    member = Membership.objects.of(actor.workspace).find(pk=pk)
    if request.method != "POST":
        return _member_page(request, member)
    if not submitted(form := MemberForm(request.POST), partial(people.change_member, actor, member)):
        return _member_page(request, member, form=form)
    messages.success(request, f"Saved {member.user.username}.")
    return redirect("members")


@page(Role.ADMIN)
@require_POST
def add_token(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    member, form = Membership.objects.of(actor.workspace).find(pk=pk), TokenForm(request.POST)
    token = submitted(form, partial(tokens.add_token, actor, member))
    return _member_page(request, member, secret=token, secret_kind="token", token_form=TokenForm() if token else form)


@page(Role.ADMIN)
@require_POST
def revoke_token(request: HttpRequest, actor: Actor, pk: int, token: int) -> HttpResponse:
    tokens.revoke_token(actor, token)
    messages.success(request, "The token is revoked.")
    return redirect("member", pk)


@page(Role.ADMIN)
@require_POST
def reset_password(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    member = Membership.objects.of(actor.workspace).find(pk=pk)
    return _member_page(request, member, secret=people.reset_password(actor, member))


@page(Role.ADMIN)
@require_POST
def remove(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    people.remove_member(actor, member := Membership.objects.of(actor.workspace).find(pk=pk))
    messages.success(request, f"Removed {member.user.username}.")
    return redirect("members")
