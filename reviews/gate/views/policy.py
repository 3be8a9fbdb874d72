"""The policy as a whole."""

import msgspec
from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from msgspec.structs import replace

from apeportal.web.edits import edited
from apeportal.web.pages import download, page
from apeportal.workspaces.actors import READERS, Actor, Role
from reviews.gate.history import rule_records, try_rules
from reviews.gate.models import PolicyVersion
from reviews.gate.policies import change_policy, current_policy, differences, policy_at, save_policy
from reviews.gate.views.fields import Lines
from reviews.policies.files import read_policy, write_policy
from reviews.policies.policy import DueHours, Policy
from reviews.policies.ready import READY

VERSIONS_SHOWN = 20


class SettingsForm(forms.Form):
    observe = Lines(
        label="Repositories in observe mode",
        required=False,
        help_text="One per line, such as github.com/acme/*. There the gate records its verdict and stops nothing.",
    )
    require_passkeys = forms.BooleanField(label="Require a passkey for every sign-off", required=False)
    high = forms.IntegerField(label="Hours until a review of high severity is due", min_value=1)
    normal = forms.IntegerField(label="Hours until one of normal severity is due", min_value=1)
    low = forms.IntegerField(
        label="Hours until one of low severity is due",
        min_value=1,
        help_text="An overdue review goes on waiting for a person.",
    )


class FileForm(forms.Form):
    text = forms.CharField(
        label="The policy, as YAML", widget=forms.Textarea({"rows": 24, "class": "code", "spellcheck": "false"})
    )


def _asked_version(request: HttpRequest, actor: Actor) -> Policy:
    asked = request.GET.get("version", "")
    return policy_at(actor.workspace, int(asked[:9])) if asked.isdecimal() else current_policy(actor.workspace)[1]


@page(*READERS)
def policy(request: HttpRequest, actor: Actor) -> HttpResponse:
    version, policy = current_policy(actor.workspace)
    judged, records = rule_records(actor.workspace, [rule.name for rule in policy.rules])
    by_name, used = {record.name: record for record in records}, {rule.ready for rule in policy.rules if rule.enabled}
    context = {
        "version": version,
        "policy": policy,
        "judged": judged,
        "rules": [(rule, by_name.pop(rule.name)) for rule in policy.rules],
        "others": list(by_name.values()),
        "ready": [(name, ready, name in used) for name, ready in READY.items()],
        "versions": PolicyVersion.objects.of(actor.workspace).defer("document").order_by("-number")[:VERSIONS_SHOWN],
        "is_admin": actor.may(Role.ADMIN),
    }
    return render(request, "gate/policy.html", context)


@page(Role.ADMIN)
def settings(request: HttpRequest, actor: Actor) -> HttpResponse:
    def save(observe: list[str], require_passkeys: bool, **hours: int) -> int:
        changes = {"observe": observe, "require_passkeys": require_passkeys, "due_hours": DueHours(**hours)}
        return change_policy(actor, lambda old: replace(old, **changes))

    def stored() -> dict[str, object]:
        _, policy = current_policy(actor.workspace)
        return policy.document | msgspec.structs.asdict(policy.due_hours)

    form = SettingsForm(request.POST or None)
    if (version := edited(actor, form, stored, save)) is not None:
        messages.success(request, f"Version {version} is in force.")
        return redirect("policy")
    return render(request, "gate/settings.html", {"form": form})


@page(Role.ADMIN)
def file(request: HttpRequest, actor: Actor) -> HttpResponse:
    number, current = current_policy(actor.workspace)
    context: dict[str, object] = {}

    def try_or_save(text: str) -> int:
        new = read_policy(text.encode())
        if "try" in request.POST:
            context["trials"] = try_rules(actor, [rule for rule in new.rules if rule != current.rule(rule.name)])
            context["changes"] = differences(current, new) or ["no change"]
            return number
        return save_policy(actor, new)

    def stored() -> dict[str, str]:
        return {"text": write_policy(current_policy(actor.workspace)[1])}

    form = FileForm(request.POST or None, initial={"text": write_policy(_asked_version(request, actor))})
    if (saved := edited(actor, form, stored, try_or_save)) is not None and not context:
        messages.success(request, f"Version {saved} is in force.")
        return redirect("policy")
    return render(request, "gate/file.html", context | {"form": form})


@page(*READERS)
def export(request: HttpRequest, actor: Actor) -> HttpResponse:
    return download(write_policy(_asked_version(request, actor)).encode(), "policy.yaml", "application/yaml")
