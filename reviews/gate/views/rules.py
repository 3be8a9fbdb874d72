"""Writing, filling in and trying out one rule."""

from typing import Any

import msgspec
from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apeportal.errors import NotFound
from apeportal.web.edits import edited
from apeportal.web.pages import page
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.values import Json, as_text
from evidence.records.widgets import PatternLines
from reviews.gate.history import try_rules
from reviews.gate.policies import current_policy, remove_rule, save_rule
from reviews.gate.views.fields import Lines
from reviews.policies.case import Severity
from reviews.policies.example import example_input
from reviews.policies.policy import MOST_REVIEWERS, Policy, checked_policy
from reviews.policies.ready import READY, Ready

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
