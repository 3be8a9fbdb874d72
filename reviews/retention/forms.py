"""The forms for holds, retention rules and requests, and the filters of their lists."""

from typing import Any

from django import forms
from django.db.models import QuerySet
from django_filters import ChoiceFilter, FilterSet

from apeportal.accounts.forms import ApprovalForm
from apeportal.web.fields import DayField
from evidence.records.forms import PatternInput, PatternLines
from evidence.records.models import Log
from reviews.retention.actions import MOST_MONTHS
from reviews.retention.erasure.redaction import KINDS
from reviews.retention.erasure.spellings import LONGEST_TERM, MOST_TERMS, split_pasted
from reviews.retention.holds import FLOOR_MONTHS
from reviews.retention.inputs import LONGEST_NOTE, words
from reviews.retention.models import Erasure, Hold, Inventory, Restriction


class Words(forms.CharField):
    def __init__(self, label: str, help_text: str = "", widget: forms.Widget | None = None) -> None:
        widget = widget or forms.Textarea({"rows": 2, "spellcheck": "false"})
        super().__init__(label=label, help_text=help_text, required=False, widget=widget)

    def clean(self, value: Any) -> list[str]:
        return words(super().clean(value))


def note(label: str = "Reason", help_text: str = "", *, required: bool = True) -> forms.CharField:
    widget = forms.TextInput({"autocomplete": "off", "maxlength": LONGEST_NOTE})
    return forms.CharField(label=label, help_text=help_text, required=required, widget=widget)


class Proposal(forms.Form):
    kind = forms.ChoiceField(
        label="The person asks for",
        choices=[(Erasure.Kind.ERASURE, "Erasure of their data"), (Erasure.Kind.ACCESS, "A copy of their data")],
        initial=Erasure.Kind.ERASURE,
        widget=forms.RadioSelect,
    )
    mentions = forms.CharField(
        label="Names, addresses or other text",
        help_text="One on each line. Letter case does not matter. Give each other spelling of a name too.",
        required=False,
        widget=forms.Textarea(
            {"rows": 4, "autocomplete": "off", "spellcheck": "false", "maxlength": MOST_TERMS * LONGEST_TERM}
        ),
    )
    logs = Words("Log digests", "Logs to include whether or not they contain that text.")
    received_on = DayField(
        label="Received on", required=False, help_text="Today if empty. The answer is due one month later."
    )
    identity_confirmed = forms.BooleanField(
        label="I have confirmed who is asking", required=False, help_text="The approving officer sees this."
    )
    reason = note(help_text="Kept encrypted, and destroyed with the search terms when the request ends.")

    def clean_mentions(self) -> list[str]:
        return split_pasted(self.cleaned_data["mentions"])


class Approval(ApprovalForm):
    basis = forms.IntegerField(widget=forms.HiddenInput, required=False)
    floor_ground = note(
        "Legal ground for erasing logs under six months old",
        "Without one, those logs stay. The signed record quotes only its legal wording, such as “GDPR Art. 17(1)(b)”.",
        required=False,
    )


class Extension(forms.Form):
    months = forms.TypedChoiceField(label="Extend by", coerce=int, choices=[(1, "One month"), (2, "Two months")])
    reason = note("Why", "Tell the person within the first month.")


class Keeping(forms.Form):
    ground = note("Ground for keeping them", "Such as Art. 17(3)(e). The letter quotes it, so name nobody.")
    review_on = DayField(label="Review on")


class NewHold(forms.Form):
    reason = note(help_text="Kept encrypted, outside the database and the trail.")
    logs = Words("Log digests")
    subjects = Words("Commits", "Full commit ids, or support cases' digests. Covers every session that they cite.")
    repositories = Words(
        "Repositories", "Such as git.example.com/shop/orders, or git.example.com/shop/*.", PatternLines()
    )
    first_day = DayField(label="From", required=False)
    last_day = DayField(
        label="To",
        required=False,
        help_text="UTC days, both included. A period narrows the repositories, or with none covers them all.",
    )
    due_on = DayField(
        label="Answer due",
        required=False,
        help_text="If a regulator or a court has asked, the day by which you must answer.",
    )


class Release(ApprovalForm):
    reason = note("Reason for releasing it")


class NewRule(forms.Form):
    months = forms.IntegerField(
        label="Keep for, in calendar months",
        initial=12,
        widget=forms.NumberInput({"min": FLOOR_MONTHS, "max": MOST_MONTHS}),
    )
    repository = forms.CharField(
        required=False, widget=PatternInput, help_text="Any if empty. A * stands for any text."
    )
    process_type = forms.CharField(required=False, help_text="Any if empty. Such as code-development or support-case.")
    removes_copies = forms.BooleanField(
        label="Also delete the copies in registries",
        required=False,
        help_text="Only in registries that allow erasing. A later erasure request cannot find a copy that stays.",
    )


HOLD_STATES = ("active", "released")


class HoldFilter(FilterSet):
    state = ChoiceFilter(choices=[(state, state) for state in HOLD_STATES], method="by_state")

    def by_state(self, holds: QuerySet[Hold], name: str, state: str) -> QuerySet[Hold]:
        return holds.filter(released_at__isnull=state == "active")


class ErasureFilter(FilterSet):
    state = ChoiceFilter(choices=Erasure.State.choices)
    kind = ChoiceFilter(choices=Erasure.Kind.choices)


class DeletionFilter(FilterSet):
    state = ChoiceFilter("log__state", choices=[(state, state) for state in Log.DELETED])


class RestrictionFilter(FilterSet):
    cause = ChoiceFilter(choices=Restriction.Cause.choices)


class InventoryFilter(FilterSet):
    kind = ChoiceFilter(choices=list(KINDS.items()), method="by_kind")

    def by_kind(self, inventories: QuerySet[Inventory], name: str, kind: str) -> QuerySet[Inventory]:
        return inventories.filter(kinds__overlap=[kind])
