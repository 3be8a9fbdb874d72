"""Forms for keys and identities, and controls for repository patterns."""

from typing import Any

from django import forms
from django.contrib.postgres.forms import SimpleArrayField
from django.db.models import QuerySet
from django.template.loader import render_to_string
from django.utils.safestring import SafeString
from django_filters import CharFilter, FilterSet

from evidence.formats.addresses import repository_name
from evidence.formats.identities import GITHUB_ACTIONS
from evidence.records.keys import DEFAULT_PURPOSES, GRANTABLE_PURPOSES, IDENTITY_PURPOSES
from evidence.records.models import Purpose, Repository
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
