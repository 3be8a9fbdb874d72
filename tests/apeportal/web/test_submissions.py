"""A form that is sent twice is done once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.http import HttpResponse
from django.test import Client
from django.urls import path

from apeportal import urls
from apeportal.trail.chain import record
from apeportal.trail.models import Entry
from apeportal.web.models import Memo
from apeportal.web.pages import page
from evidence.records.models import Log
from reviews.desk.models import Comment
from reviews.gate.models import Review, SignOff
from reviews.retention.models import Hold
from tests.forms import form_in, open_form
from tests.furnished import SAID
from tests.portal import a_run


@page()
def careless(request, actor):
    """A view whose author gave no thought to repeats."""
    with actor.acting():
        record(actor, "careless.act")
    if "crash" in request.POST:
        raise RuntimeError
    return HttpResponse(f"<p>{SAID}</p>")


urlpatterns = [path("careless/", careless), *urls.urlpatterns]


@pytest.fixture
def careless_acts(portal, settings):
    settings.ROOT_URLCONF = __name__
    return Entry.objects.filter(action="careless.act")


@pytest.fixture
def review(portal):
    portal.gate(portal.commit(reviewers=None))
    return Review.objects.get()


@pytest.fixture
def hold_form(portal):
    portal.commit(run := a_run())
    return open_form(portal.pages("auditor"), f"/holds/new/?logs={run.digest}", "Place the hold")


def page_token(client):
    return open_form(client, "/accounts/password/change/", "Sign out").values["csrfmiddlewaretoken"][0]


def test_submissions_at_the_same_moment_act_once_and_lead_to_one_place(hold_form):
    together = threading.Barrier(4)

    def send(_):
        browser = Client()
        browser.cookies.update(hold_form.client.cookies)
        together.wait()
        try:
            return browser.post(hold_form.action, hold_form.values | {"reason": "A dispute."})["Location"]
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        places = set(pool.map(send, range(4)))
    assert places == {f"/w/default/holds/{Hold.objects.get().pk}/"}


def test_a_second_signature_is_told_what_the_first_was(portal, review):
    form = open_form(portal.pages("reviewer"), f"/reviews/{review.pk}/", "Sign")
    typed = {"decision": "approve", "reason": "It is sound.", "password": portal.PASSWORD}
    first, second = form.send(typed), form.send(typed)
    assert SignOff.objects.count() == 1
    assert second.redirect_chain == first.redirect_chain != []
    assert list(map(str, second.context["messages"])) == list(map(str, first.context["messages"])) != []


def test_a_refused_form_can_be_corrected_or_sent_again_as_it_is(portal, review):
    reviewer, other = portal.pages("reviewer"), portal.pages("other", "reviewer")
    claim = open_form(reviewer, f"/reviews/{review.pk}/", "Claim")
    other.post(claim.action, {"act": "claim"})
    assert "has claimed it" in claim.send(act="claim").text
    other.post(claim.action, {"act": "release"})
    claim.send(act="claim")
    assert Review.objects.get().assignee.username == "reviewer"

    sign = open_form(reviewer, f"/reviews/{review.pk}/", "Sign")
    assert "not your password" in sign.send(decision="approve", reason="It is sound.", password="wrong").text
    sign.send(decision="approve", reason="It is sound.", password=portal.PASSWORD)
    assert SignOff.objects.count() == 1


def test_a_refused_question_keeps_its_words(portal, review):
    form = open_form(portal.pages("reviewer"), f"/reviews/{review.pk}/?view=all", "Ask the owner")
    sign = open_form(portal.pages("other", "reviewer"), f"/reviews/{review.pk}/", "Sign")
    sign.send(decision="approve", reason="It is sound.", password=portal.PASSWORD)
    answer = form.send(act="question", text="Why <this>?")
    assert "already approved" in answer.text
    form_in(answer, "Comment").send(act="comment")
    assert Comment.objects.get().text == "Why <this>?"


def test_a_reloaded_upload_shows_its_first_result_and_other_files_are_new(portal):
    form, runs = open_form(portal.pages("admin"), "/upload/", "Import"), [a_run(), a_run()]
    first, again, _ = (form.send(files=SimpleUploadedFile("log.json", run.data)) for run in (runs[0], *runs))
    assert again.text == first.text
    assert set(Log.objects.values_list("digest", flat=True)) == {run.digest for run in runs}


def test_the_same_words_from_a_newly_opened_page_are_a_new_act(portal, review):
    form = open_form(portal.pages("reviewer"), f"/reviews/{review.pk}/", "Comment")
    form.send(act="comment", text="Any news?")
    answer = form.send(act="comment", text="Any news?")
    assert Comment.objects.count() == 1
    form_in(answer, "Comment").send(act="comment", text="Any news?")
    assert Comment.objects.count() == 2


def test_a_view_that_answers_with_a_page_is_covered_and_its_page_is_not_stored(portal, careless_acts):
    client = portal.pages("auditor")
    fields = {"csrfmiddlewaretoken": page_token(client)}
    assert SAID in client.post("/careless/", fields).text
    again = client.post("/careless/", fields, follow=True)
    assert "already been sent" in again.text and SAID not in again.text
    assert careless_acts.count() == 1


def test_going_back_to_an_earlier_choice_with_the_same_token_is_a_new_act(portal, careless_acts):
    client = portal.pages("auditor")
    token = page_token(client)
    for choice in ("on", "off", "on", "on"):
        client.post("/careless/", {"csrfmiddlewaretoken": token, "choice": choice})
    assert careless_acts.count() == 3


def test_an_htmx_post_is_covered(portal, careless_acts):
    client = portal.pages("auditor")
    headers = {"HX-Request": "true", "X-CSRFToken": page_token(client)}
    assert SAID in client.post("/careless/", headers=headers).text
    assert client.post("/careless/", headers=headers)["HX-Refresh"] == "true"
    assert careless_acts.count() == 1


def test_a_post_that_only_reads_is_answered_each_time_and_leaves_nothing(portal):
    portal.commit(run := a_run().reply(SAID))
    client = portal.pages("auditor")
    headers = {"HX-Request": "true", "X-CSRFToken": page_token(client)}
    for _ in range(2):
        assert "quince" in client.post(f"/sessions/{run.digest}/timeline/rows/", {"q": "quince"}, headers=headers).text
    assert not Memo.objects.exists()


def test_a_reload_after_a_crash_warns_before_it_acts_again(portal, careless_acts):
    client = portal.pages("auditor")
    client.raise_request_exception = False
    fields = {"csrfmiddlewaretoken": page_token(client), "crash": ""}
    assert client.post("/careless/", fields).status_code == 500
    assert "whether it took effect" in client.post("/careless/", fields).text
    assert careless_acts.count() == 1
    client.post("/careless/", fields)
    assert careless_acts.count() == 2


def test_two_quick_submissions_in_a_browser_make_one_comment(portal, review, server, visit):
    portal.member("reviewer")
    page = visit(server, "reviewer").open(f"/reviews/{review.pk}/")
    page.locator("textarea[name=text]").last.fill("Once is enough.")
    button = page.get_by_role("button", name="Comment", exact=True)
    button.evaluate("button => fetch(button.form.action, {method: 'POST', body: new FormData(button.form, button)})")
    button.dblclick()
    page.wait_for_url("**#thread")
    assert page.get_by_text("Once is enough.").count() == Comment.objects.count() == 1


def test_a_button_that_asks_first_does_nothing_when_declined(portal, server, visit):
    portal.member("admin")
    page = visit(server, "admin").open(f"/people/{portal.member('auditor').pk}/")
    remove, asked = page.get_by_role("button", name="Remove"), []
    remove.evaluate("button => button.dataset.confirm = 'Its own question?'")
    page.once("dialog", lambda question: (asked.append(question.message), question.dismiss()))
    remove.click()
    page.once("dialog", lambda question: (asked.append(question.message), question.accept()))
    remove.click()
    page.get_by_text("Removed auditor").wait_for()
    assert asked == ["Its own question?"] * 2
