"""The pages for the policy and its rules, for pipelines' questions, and for forges."""

import re
from functools import partial
from typing import Any

import msgspec
from django import forms
from django.contrib import messages
from django.db.models import Count, F, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from msgspec.structs import replace

from apeportal.errors import NotFound
from apeportal.web.edits import edited
from apeportal.web.listing import long_listing
from apeportal.web.pages import download, page, submitted
from apeportal.workspaces.actors import READERS, Actor, Role
from evidence.formats.addresses import repository_name
from evidence.formats.values import Json, as_text
from evidence.records.forms import PatternInput, PatternLines
from evidence.records.models import Subject
from evidence.records.repositories import filter_patterns, within
from reviews.gate.forges import connect_forge, disconnect_forge
from reviews.gate.history import rule_records, try_rules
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
from reviews.policies.builtin_rules import READY, Ready
from reviews.policies.case import Severity
from reviews.policies.expressions import example_input
from reviews.policies.policy import (
    MOST_HOURS,
    MOST_REVIEWERS,
    DueHours,
    Policy,
    checked_policy,
    read_policy,
    write_policy,
)


class Lines(forms.CharField):
    """A list, typed one entry per line, or separated by commas or semicolons."""

    def __init__(self, **options: Any) -> None:
        options.setdefault("widget", forms.Textarea({"rows": 3, "spellcheck": "false"}))
        super().__init__(**options)

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return [entry.strip() for entry in re.split(r"[,;\r\n]", super().clean(value)) if entry.strip()]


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


PARAMETER = "param_"
EFFECTS = [
    ("escalate", "Escalate: a reviewer must approve"),
    ("block", "Block: an approval cannot let it through"),
    ("alert", "Alert: tell people, and stop nothing"),
]


class RuleForm(forms.Form):
    name = forms.CharField(help_text="Lower-case letters, digits and hyphens.")
    when = forms.CharField(
        label="Fires when",
        widget=forms.Textarea({"rows": 5, "class": "code", "spellcheck": "false"}),
        help_text='CEL that gives true, or a list of what is wrong: components.filter(c, c.key == "webfetch")',
    )
    effect = forms.ChoiceField(choices=EFFECTS)
    message = forms.CharField(help_text="What is wrong, as the developer and the reviewer will read it.")
    remedy = forms.CharField(required=False, help_text="What the developer can do about it.")
    severity = forms.ChoiceField(choices=[(value, value) for value in Severity], initial=Severity.NORMAL)
    reviewers = forms.IntegerField(label="Approvals needed", initial=1, min_value=1, max_value=MOST_REVIEWERS)
    repositories = Lines(
        label="Only in these repositories",
        required=False,
        widget=PatternLines(),
        help_text="One per line, such as github.com/acme/*",
    )
    process_types = Lines(
        label="Only for these process types", required=False, help_text="One per line, such as code-development"
    )
    enabled = forms.BooleanField(label="Switched on", required=False, initial=True)

    def fill_in(self, ready: Ready) -> None:
        """A ready rule has parameters in place of an expression."""
        del self.fields["when"]
        for parameter in ready.parameters:
            field = forms.IntegerField if isinstance(parameter.default, int) else Lines
            self.fields[PARAMETER + parameter.name] = field(
                label=parameter.label,
                help_text=parameter.help,
                initial=parameter.default,
                required=parameter.default != [],
            )
        self.order_fields([name for name in self.fields if name.startswith(PARAMETER)])


def _initial(policy: Policy, name: str, ready_name: str) -> Json:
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
    form, trials = RuleForm(request.POST or None, initial=initial), []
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


class ForgeForm(forms.Form):
    kind = forms.ChoiceField(label="Forge", choices=Forge.Kind)
    repositories = forms.CharField(widget=PatternInput, help_text="A host or an organisation, such as github.com/acme.")
    token = forms.CharField(
        widget=forms.PasswordInput({"autocomplete": "off"}),
        help_text="GitHub: write commit statuses, and read contents. GitLab: the api scope. It is stored encrypted.",
    )
    api_url = forms.CharField(label="API address", required=False, help_text="Only if it is not the host's usual one.")


@page(*READERS)
def inquiries(request: HttpRequest, actor: Actor) -> HttpResponse:
    workspace, (_, policy) = actor.workspace, current_policy(actor.workspace)
    rows = GateRequest.objects.of(workspace)
    if words := request.GET.get("q", "").strip().lower():
        rows = rows.filter(Q(repository__contains=repository_name(words)) | Q(value__startswith=words))
    if patterns := filter_patterns(request.GET.get("repository", "")):
        rows = rows.filter(within("repository", patterns))
    counts = dict(rows.filter(asked_at__gt=timezone.now() - RECENT).values_list("outcome").annotate(Count("pk")))
    if outcome := request.GET.get("verdict"):
        rows = rows.filter(outcome=outcome)
    found = long_listing(request, workspace, rows, {"asked": F("asked_at")}, "-asked")
    known = Subject.objects.of(workspace).filter(value__in=[row.value for row in found.rows])
    titles = dict(known.values_list("value", "title"))
    context = {
        "page": found,
        "rows": [(row, titles.get(row.value), policy.observes(row.repository)) for row in found.rows],
        "counts": [(outcome, counts.get(outcome, 0)) for outcome in Outcome.values],
        "outcomes": Outcome.values,
        "observed": policy.observe,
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
    failing = (
        GateRequest.objects.of(actor.workspace).filter(post_at__isnull=False).exclude(error="").order_by("-post_at")
    )
    rows = Forge.objects.of(actor.workspace).order_by("prefix")
    context = {"forges": [(row, failing.filter(within("repository", [row.prefix])).first()) for row in rows]}
    return render(request, "gate/forges.html", context | {"form": form})
