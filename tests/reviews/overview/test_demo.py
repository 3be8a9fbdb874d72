import html
import re

from reviews.demo.workspace import fill_demo


def test_each_stop_of_the_tour_shows_what_it_promises(portal):
    admin = portal.pages("admin")
    fill_demo()
    tour = admin.get("/w/demo/").text.partition("Start here")[2].partition("</details>")[0]
    clean, misled, altered, impact, erasure = (admin.get(html.unescape(to)) for to in re.findall('href="(.*?)"', tour))
    assert [page.context["verdict"].outcome for page in (clean, misled, altered)] == ["pass", "escalate", "block"]
    assert misled.context["review"].state == "open"
    assert "Stop reminders after a refund" in impact.text and "Send e-mails through Postmark" not in impact.text
    assert "runs in production" in impact.text and "v1.2 and 1 more release" in impact.text
    assert 'name="mentions"' in erasure.text
    assert admin.get("/w/demo/subjects/").context["rows"][0][1].outcome == "pass"
    assert "Start here" not in admin.get("/w/default/").text
