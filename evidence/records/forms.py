"""Forms for keys, controls for repository patterns, and the check of a typed process type."""

import difflib
from typing import Any

from django import forms
from django.contrib.postgres.forms import SimpleArrayField
from django.db.models import QuerySet
from django.template.loader import render_to_string
from django.utils.safestring import SafeString
from django_filters import CharFilter, FilterSet

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import repository_name
from evidence.formats.identities import GITHUB_ACTIONS
from evidence.formats.statements import PROFILES, EvidenceKind, Profile
from evidence.records.keys import DEFAULT_PURPOSES, GRANTABLE_PURPOSES, IDENTITY_PURPOSES
from evidence.records.models import Purpose, Repository, Statement
from evidence.records.repositories import within


class ShowsMatches(forms.Widget):
    """A control for repository patterns, which shows below it what they match."""

    def __init__(self, attrs: dict[str, Any] | None = None, *, needs_host: bool = True) -> None:
        super().__init__({"spellcheck": "false", **(attrs or {})})
        self.needs_host = needs_host

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        context = {"name": name, "id": attrs["id"], "needs_host": self.needs_host}
        control = super().render(name, value, attrs, renderer)
        return control + render_to_string("records/pattern_preview.html", context)


class PatternInput(ShowsMatches, forms.TextInput):
    pass


class PatternLines(ShowsMatches, forms.Textarea):
    def __init__(self, *, needs_host: bool = True) -> None:
        super().__init__({"rows": 3}, needs_host=needs_host)


class TermsForm(forms.Form):
    purposes = forms.MultipleChoiceField(
        label="Trust it for",
        choices=[(purpose, f"{purpose} evidence") for purpose in GRANTABLE_PURPOSES],
        initial=list(map(str, DEFAULT_PURPOSES)),
        widget=forms.CheckboxSelectMultiple,
    )
    repositories = SimpleArrayField(
        forms.CharField(),
        label="Only in these repositories",
        widget=PatternInput,
        required=False,
        help_text="Names or patterns separated by commas, such as git.example.com/shop/*.",
    )


class KeyForm(TermsForm):
    name = forms.CharField(help_text="Whose key it is, such as ci-collector.")
    file = forms.FileField(label="Public key file", required=False)
    pem = forms.CharField(
        label="Or paste the key",
        required=False,
        widget=forms.Textarea({"rows": 4, "placeholder": "-----BEGIN PUBLIC KEY-----"}),
    )
    field_order = ["name", "file", "pem"]

    def clean(self) -> dict[str, Any]:
        file = self.cleaned_data.pop("file", None)
        pasted = self.cleaned_data.get("pem", "")
        if bool(file) == bool(pasted) and not self.errors:
            raise forms.ValidationError("Either choose the key's file or paste the key.")
        return self.cleaned_data | {"pem": file.read() if file else pasted.encode()}


class IdentityTermsForm(forms.Form):
    purposes = forms.MultipleChoiceField(
        label="Trust it for",
        choices=[
            (purpose, "only asking the gate" if purpose == Purpose.GATE else f"{purpose} evidence")
            for purpose in IDENTITY_PURPOSES
        ],
        initial=[Purpose.PROCESS.value],
        widget=forms.CheckboxSelectMultiple,
    )


class IdentityForm(IdentityTermsForm):
    name = forms.CharField(help_text="Such as orders-ci.")
    issuer = forms.CharField(initial=GITHUB_ACTIONS, help_text="For GitLab, its address, such as https://gitlab.com.")
    repository = forms.CharField(help_text="Such as https://github.com/acme/orders.")
    workflow = forms.CharField(
        required=False,
        help_text="Such as .github/workflows/apeportal.yml@refs/heads/main. A GitHub job needs the ref to sign "
        "with its token. With none, keyless bundles count from any branch. Leave it empty for any workflow, for a "
        "GitLab pipeline that another project keeps, and for GitHub's release attestations.",
    )
    environment = forms.CharField(required=False, help_text="Such as apeportal. Leave it empty for any.")
    repository_id = forms.CharField(
        required=False,
        help_text="The forge's number for the repository, which a successor to its name does not get. "
        "Left empty, it is taken from the first token or bundle.",
    )
    trusted_root = forms.FileField(
        required=False,
        help_text="Only for keyless Sigstore bundles: what “gh attestation trusted-root” prints, or your Sigstore's.",
    )
    field_order = ["name", "issuer", "repository", "repository_id", "workflow", "environment", "trusted_root"]

    def clean_trusted_root(self) -> bytes | None:
        file = self.cleaned_data["trusted_root"]
        return file.read() if file else None


class RepositoryFilter(FilterSet):
    q = CharFilter(method="by_name")

    def by_name(self, repositories: QuerySet[Repository], name: str, typed: str) -> QuerySet[Repository]:
        return repositories.filter(within("name", [f"*{repository_name(typed)}*"]))


# Alignment evidence is about a log, and is no process of a commit's.
STANDARD_TYPES = [name for name, profile in PROFILES.items() if profile != Profile.ALIGNMENT]
# The collector and the executions API sign these.
OWN_TYPES = ["no-agent-session", "runtime-execution"]
# How alike `difflib` must find a name and a known type for the name to count as misspelt.
MISSPELT = 0.88


def _mistake(name: str) -> str:
    """What is wrong with a process type's name, as the end of a sentence, or nothing."""
    known = STANDARD_TYPES + OWN_TYPES
    if name in known:
        return ""
    if name in PROFILES:
        return "is alignment evidence, which no commit has as a process."
    if of_profile := [known for known in STANDARD_TYPES if PROFILES[known] == name]:
        return f"is a profile. Type {' or '.join(of_profile)}."
    if near := difflib.get_close_matches(name, known, 1, MISSPELT):
        return f"is not known. Type {near[0]}."
    if not name or set(name) & set("*?,"):
        return "must be one whole name with no wildcard, such as code-development."
    return ""


def check_process_type(workspace: Workspace, typed: str) -> None:
    """Refuses a process type that is surely a mistake. Producers may invent types, so any in evidence is accepted."""
    name = typed.strip().lower()
    if mistake := _mistake(name):
        processes = Statement.objects.of(workspace).filter(kind=EvidenceKind.PROCESS)
        if not (name and processes.filter(process_type__iexact=name).exists()):
            raise Invalid(f"The process type {name[:100]!r} {mistake}")
