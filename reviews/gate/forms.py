"""The forms of the policy and of forges, and the filters of the Gate page."""

import django_filters
from django import forms
from django.db.models import Q, QuerySet

from apeportal.web.fields import LinesField
from evidence.formats.addresses import repository_name
from evidence.records.forms import PatternInput, PatternLines
from evidence.records.repositories import filter_patterns, within
from reviews.gate.models import Forge, GateRequest, Outcome
from reviews.policies.builtin_rules import ReadyRule
from reviews.policies.policy import MOST_HOURS, MOST_REVIEWERS
from reviews.policies.reasons import Severity


def _hours(label: str, help_text: str = "") -> forms.IntegerField:
    widget = forms.NumberInput({"min": 1, "max": MOST_HOURS})
    return forms.IntegerField(label=label, help_text=help_text, widget=widget)


class SettingsForm(forms.Form):
    observe = LinesField(
        label="Repositories in observe mode",
        widget=PatternLines(),
        required=False,
        help_text="One per line, such as github.com/acme/*. There the gate records its verdict and stops nothing.",
    )
    require_passkeys = forms.BooleanField(label="Require a passkey for every sign-off", required=False)
    exceptions_by = LinesField(
        label="Who can make an emergency exception",
        required=False,
        help_text="Logins, one per line. While this is empty, the admins can.",
    )
    high = _hours("Hours until a review of high severity is due")
    normal = _hours("Hours until one of normal severity is due")
    low = _hours("Hours until one of low severity is due", "An overdue review goes on waiting for a person.")


class FileForm(forms.Form):
    text = forms.CharField(
        label="The policy, as YAML", widget=forms.Textarea({"rows": 24, "class": "code", "spellcheck": "false"})
    )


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
    reviewers = forms.IntegerField(
        label="Approvals needed", initial=1, widget=forms.NumberInput({"min": 1, "max": MOST_REVIEWERS})
    )
    repositories = LinesField(
        label="Only in these repositories",
        required=False,
        widget=PatternLines(),
        help_text="One per line, such as github.com/acme/*",
    )
    process_types = LinesField(
        label="Only for these process types", required=False, help_text="One per line, such as code-development"
    )
    enabled = forms.BooleanField(label="Switched on", required=False, initial=True)

    def fill_in(self, ready: ReadyRule) -> None:
        """Replaces the expression's field with one for each of a ready rule's parameters."""
        del self.fields["when"]
        for parameter in ready.parameters:
            field = forms.IntegerField if isinstance(parameter.default, int) else LinesField
            self.fields[PARAMETER + parameter.name] = field(
                label=parameter.label,
                help_text=parameter.help,
                initial=parameter.default,
                required=parameter.default != [],
            )
        self.order_fields([name for name in self.fields if name.startswith(PARAMETER)])


class ForgeForm(forms.Form):
    kind = forms.ChoiceField(label="Forge", choices=Forge.Kind)
    repositories = forms.CharField(widget=PatternInput, help_text="A host or an organisation, such as github.com/acme.")
    token = forms.CharField(
        widget=forms.PasswordInput({"autocomplete": "off"}),
        help_text="GitHub: write commit statuses, and read contents. GitLab: the api scope. It is stored encrypted.",
    )
    api_url = forms.CharField(label="API address", required=False, help_text="Only if it is not the host's usual one.")


class GateRequestFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(method="search")
    repository = django_filters.CharFilter(method="in_repositories")
    verdict = django_filters.ChoiceFilter("outcome", choices=Outcome.choices)

    def search(self, rows: QuerySet[GateRequest], name: str, value: str) -> QuerySet[GateRequest]:
        words = value.lower()
        return rows.filter(Q(repository__contains=repository_name(words)) | Q(value__startswith=words))

    def in_repositories(self, rows: QuerySet[GateRequest], name: str, value: str) -> QuerySet[GateRequest]:
        patterns = filter_patterns(value)
        return rows.filter(within("repository", patterns)) if patterns else rows
