"""The pages for the policy and its rules, for pipelines' questions, and for forges."""

from functools import partial
from typing import Any

import msgspec
from django.contrib import messages
from django.db.models import Count, F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from msgspec.structs import replace

from apeportal.db.sight import whole
from apeportal.errors import NotFound
from apeportal.web.edits import edited
from apeportal.web.lists import filtered, long_listing
from apeportal.web.numbers import read_number
from apeportal.web.pages import download, page, submitted
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.formats.patterns import in_scope
from evidence.formats.values import Json, as_text
from evidence.records.models import Subject
from evidence.records.repositories import within
from reviews.gate.forges import connect_forge, disconnect_forge
from reviews.gate.forms import PARAMETER, FileForm, ForgeForm, GateRequestFilter, RuleForm, SettingsForm
from reviews.gate.history import Trial, rule_records, try_rules
from reviews.gate.models import Forge, GateRequest, Outcome, PolicyVersion
from reviews.gate.policies import (
    RECENT,
    change_policy,
    current_policy,
    differences,
    idle_rules,
    policy_at,
    remove_rule,
    save_policy,
    save_rule,
)
from reviews.gate.summaries import signed_summary
from reviews.policies.builtin_rules import READY
from reviews.policies.expressions import example_input
from reviews.policies.policy import DueHours, Policy, checked_policy, read_policy, write_policy

VERSIONS_SHOWN = 20


def _asked_version(request: HttpRequest, actor: Actor) -> tuple[int, Policy]:
    asked = read_number(request.GET.get("version", ""))
    if asked is None:
        return current_policy(actor.workspace)
    return asked, policy_at(actor.workspace, asked)


@page(*READERS)
def policy(request: HttpRequest, actor: Actor) -> HttpResponse:
    version, policy = current_policy(actor.workspace)
    judged, records = rule_records(actor.workspace, [rule.name for rule in policy.rules])
    by_name = {record.name: record for record in records}
    used = {rule.ready for rule in policy.rules if rule.enabled}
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
    def save(observe: list[str], require_passkeys: bool, exceptions_by: list[str], **hours: int) -> int:
        changes = {"observe": observe, "require_passkeys": require_passkeys, "due_hours": DueHours(**hours)}
        return change_policy(actor, lambda old: replace(old, exceptions_by=exceptions_by, **changes))

    def stored() -> dict[str, object]:
        _, policy = current_policy(actor.workspace)
        return msgspec.to_builtins(policy) | msgspec.structs.asdict(policy.due_hours)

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


def _initial(policy: Policy, name: str, ready_name: str) -> Json:
    """What the rule's form starts with: the rule of that name, a ready rule's defaults, or nothing."""
    if name:
        if (existing := policy.rule(name)) is None:
            raise NotFound("The policy has no such rule.")
        return msgspec.structs.asdict(existing) | {PARAMETER + key: value for key, value in existing.params.items()}
    if (ready := READY.get(ready_name)) is None:
        return {"ready": ""}
    free = "" if policy.rule(ready_name) else ready_name
    return {"ready": ready_name, "name": free, "effect": ready.effect, "message": ready.message, "remedy": ready.remedy}


@page(Role.ADMIN)
def rule(request: HttpRequest, actor: Actor, name: str = "") -> HttpResponse:
    if name and "remove" in request.POST:
        messages.success(request, f"{name} is removed. Version {remove_rule(actor, name)} is in force.")
        return redirect("policy")

    def stored() -> Json:
        return _initial(current_policy(actor.workspace)[1], name, request.GET.get("ready", ""))

    initial = stored()
    form = RuleForm(request.POST or None, initial=initial)
    trials: list[Trial] = []
    if ready := READY.get(initial["ready"]):
        form.fill_in(ready)

    def try_or_save(**fields: Any) -> int | None:
        params = {key.removeprefix(PARAMETER): fields.pop(key) for key in list(fields) if key.startswith(PARAMETER)}
        document = fields | {"ready": initial["ready"], "params": params}
        if "try" not in request.POST:
            return save_rule(actor, document, name)
        trials.extend(try_rules(actor, checked_policy({"rules": [document]}).rules))
        return None

    if (version := edited(actor, form, stored, try_or_save)) is not None and not trials:
        messages.success(request, f"The rule is saved. Version {version} is in force.")
        return redirect("policy")
    context = {"form": form, "name": name, "ready": ready, "trials": trials, "example": as_text(example_input())}
    return render(request, "gate/rule.html", context)


@page(*READERS)
def inquiries(request: HttpRequest, actor: Actor) -> HttpResponse:
    workspace = actor.workspace
    with whole():
        _, policy = current_policy(workspace)
    requests = GateRequest.objects.of(workspace)
    rows = filtered(GateRequestFilter(request.GET, requests))
    # The tiles count every verdict, whichever is chosen.
    any_verdict = filtered(GateRequestFilter(request.GET.dict() | {"verdict": ""}, requests))
    recent = any_verdict.filter(asked_at__gt=timezone.now() - RECENT)
    counts = dict(recent.values_list("outcome").annotate(Count("pk")))
    found = long_listing(request, workspace, rows, {"asked": F("asked_at")}, "-asked")
    known = Subject.objects.of(workspace).filter(value__in=[row.value for row in found.rows]).only("value", "title")
    Subject.share_titles(known)
    titles = {subject.value: subject.shown_title for subject in known}
    context = {
        "page": found,
        "rows": [(row, titles.get(row.value), policy.observes(row.repository)) for row in found.rows],
        "counts": [(outcome, counts.get(outcome, 0)) for outcome in Outcome.values],
        "outcomes": Outcome.values,
        "observed": [pattern for pattern in policy.observe if in_scope(pattern, actor.limit(*READERS) or ())],
    }
    return render(request, "gate/inquiries.html", context)


@page(*READERS)
def summary(request: HttpRequest, actor: Actor, digest: str) -> HttpResponse:
    signed = signed_summary(actor, digest, request.GET.get("repository", ""))
    return download(signed, f"{digest[:10]}.vsa.json", "application/json")


@page(Role.ADMIN)
def forges(request: HttpRequest, actor: Actor) -> HttpResponse:
    if prefix := request.POST.get("disconnect", "").replace("\x00", ""):
        disconnect_forge(actor, prefix)
        return redirect("forges")
    form = ForgeForm(request.POST or None)
    if submitted(form, partial(connect_forge, actor)):
        messages.success(request, "The forge is connected. The Gate page shows each status as it is posted.")
        return redirect("forges")
    unposted = GateRequest.objects.of(actor.workspace).filter(post_at__isnull=False)
    failing = unposted.exclude(error="").order_by("-post_at")
    rows = Forge.objects.of(actor.workspace).order_by("prefix")
    context = {"forges": [(row, failing.filter(within("repository", [row.prefix])).first()) for row in rows]}
    return render(request, "gate/forges.html", context | {"form": form})
