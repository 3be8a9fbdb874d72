"""Limits belong to the acts, so that they bind pages, the API and commands alike."""

import pytest

from apeportal.accounts.actions import add_token
from apeportal.accounts.forms import TokenForm
from apeportal.errors import Invalid
from apeportal.notices.actions import add_channel
from apeportal.workspaces.actors import Actor
from evidence.registries.protocol import Credentials
from evidence.sync.actions import connect
from reviews.assessments.actions import set_evaluator
from reviews.assessments.evaluators import LLM_JUDGE, EvaluatorSettings

URL = "http://127.0.0.1/"
LONG = "x" * 20_001


def test_acts_refuse_what_is_too_long_or_incomplete(portal, tmp_path):
    actor = Actor.operator(portal.workspace)
    folder = str(tmp_path)
    acts = {
        "token's label": lambda: add_token(actor, None, LONG),
        "needs a name": lambda: add_channel(actor, LONG, "json://127.0.0.1"),
        "channel's address": lambda: add_channel(actor, "chat", f"json://127.0.0.1/{LONG}"),
        "registry's URL": lambda: connect(actor, "main", f"{folder}/{LONG}"),
        "user name": lambda: connect(actor, "main", folder, credentials=Credentials(LONG, "secret")),
        "A secret has": lambda: connect(actor, "main", folder, credentials=Credentials("ada", LONG)),
        "Give the secret": lambda: connect(actor, "main", folder, credentials=Credentials("ada", "")),
        "address has up to": lambda: set_evaluator(actor, EvaluatorSettings(LLM_JUDGE, URL + LONG, "model")),
        "API key has up to": lambda: set_evaluator(actor, EvaluatorSettings(LLM_JUDGE, URL, "model", LONG)),
    }
    for message, act in acts.items():
        with pytest.raises(Invalid, match=message):
            act()


def test_a_token_for_no_days_is_refused_and_not_given_the_default(portal):
    form = TokenForm({"label": "ci", "days": "0"})
    assert form.is_valid()
    with pytest.raises(Invalid, match="lasts from 1"):
        add_token(Actor.operator(portal.workspace), None, **form.cleaned_data)
