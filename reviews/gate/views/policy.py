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
from evidence.records.widgets import PatternLines
from reviews.gate.history import rule_records, try_rules
from reviews.gate.models import PolicyVersion
from reviews.gate.policies import change_policy, current_policy, differences, idle_rules, policy_at, save_policy
from reviews.gate.views.fields import Lines
from reviews.policies.files import read_policy, write_policy
from reviews.policies.policy import MOST_HOURS, DueHours, Policy
from reviews.policies.ready import READY

VERSIONS_SHOWN = 20


class SettingsForm(forms.Form):
    observe = Lines(
        label="Repositories in observe mode",
        widget=PatternLines(),
        required=False,
        help_text="One per line, such as github.com/acme/*. There the gate records its verdict and stops nothing.",
    )
    require_passkeys = forms.BooleanField(label="Require a passkey for every sign-off", required=False)
    high = forms.IntegerField(label="Hours until a review of high severity is due", min_value=1, max_value=MOST_HOURS)
    normal = forms.IntegerField(label="Hours until one of normal severity is due", min_value=1, max_value=MOST_HOURS)
    low = forms.IntegerField(
        label="Hours until one of low severity is due",
        min_value=1,
        max_value=MOST_HOURS,
        help_text="An overdue review goes on waiting for a person.",
    )


class FileForm(forms.Form):
    text = forms.CharField(
        label="The policy, as YAML", widget=forms.Textarea({"rows": 24, "class": "code", "spellcheck": "false"})
    )


def _asked_version(request: HttpRequest, actor: Actor) -> tuple[int, Policy]:
    asked = request.GET.get("version", "")[:9]
    if not asked.isdecimal():
        return current_policy(actor.workspace)
    return int(asked), policy_at(actor.workspace, int(asked))


@page(*READERS)
def policy(request: HttpRequest, actor: Actor) -> HttpResponse:
    version, policy = current_policy(actor.workspace)
    judged, records = rule_records(actor.workspace, [rule.name for rule in policy.rules])
    by_name, used = {record.name: record for record in records}, {rule.ready for rule in policy.rules if rule.enabled}
    context = {
        "version": version,
        "policy": policy,
        "idle": idle_rules(actor.workspace, policy),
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

    opened, shown = _asked_version(request, actor)
    form = FileForm(request.POST or None, initial={"text": write_policy(shown)})
    if (saved := edited(actor, form, stored, try_or_save)) is not None and not context:
        is_restored = opened != number and policy_at(actor.workspace, saved) == shown
        restored = f" It restores version {opened}." if is_restored else ""
        messages.success(request, f"Version {saved} is in force.{restored}")
        return redirect("policy")
    if opened != number:
        context["restoring"] = {"number": opened, "in_force": number, "changes": differences(current, shown)}
    return render(request, "gate/file.html", context | {"form": form})


@page(*READERS)
def export(request: HttpRequest, actor: Actor) -> HttpResponse:
    _, asked = _asked_version(request, actor)
    return download(write_policy(asked).encode(), "policy.yaml", "application/yaml")
