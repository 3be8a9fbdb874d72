import email.policy
import re
import socketserver
import threading

import pytest
from django.utils import timezone

from apeportal.errors import Invalid
from apeportal.notices.actions import add_channel, notify, service_at
from apeportal.notices.models import Channel, Notice, Topic
from apeportal.notices.tasks import deliver
from reviews.gate.tasks import judge_changed
from tests.portal import a_run
from tests.reviews.desk_support import Listener, always, use_policy


@pytest.fixture
def chat():
    with Listener() as listener:
        listener.address = listener.url.replace("http", "json") + "/hook-secret"
        yield listener


def test_a_burst_arrives_whole_in_few_messages_and_a_failure_is_retried(portal, chat):
    add_channel(portal.operator, "chat", chat.address, [Topic.REVIEWS])
    for number in range(25):
        notify(portal.workspace, Topic.REVIEWS, f"Review {number}", "It waits.", f"/w/default/reviews/{number}/")
    notify(portal.workspace, Topic.REPORTS, "Another topic", "", "/")
    notify(portal.another_workspace().workspace, Topic.REVIEWS, "Another workspace", "", "/")
    chat.answers = [(500, {}, {})]
    deliver(portal.workspace)
    deliver(portal.workspace)
    assert len(chat.requests) == 1 and Channel.objects.get().error
    Notice.objects.update(due_at=timezone.now())
    deliver(portal.workspace)
    assert chat.sent("title")[1:] == ["20 notices from apeportal", "5 notices from apeportal"]
    links = re.findall(r"http://localhost:8000/w/default/reviews/(\d+)/", "".join(chat.sent("message")[1:]))
    assert list(map(int, links)) == list(range(25))
    assert not Notice.objects.exists() and not Channel.objects.get().error


def test_a_message_past_the_limit_of_a_service_is_split(portal, chat, monkeypatch):
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", 500)
    add_channel(portal.operator, "chat", chat.address)
    for number in range(20):
        notify(portal.workspace, Topic.REVIEWS, f"Review {number}", "It waits.", f"/reviews/{number}/")
    deliver(portal.workspace)
    assert max(map(len, chat.sent("message"))) <= 500
    assert len(re.findall(r"/reviews/\d+/", " ".join(chat.sent("message")))) == 20


def test_importing_history_tells_nobody_and_recent_work_tells_once(portal, chat):
    add_channel(portal.operator, "chat", chat.address)
    use_policy(portal, always("noted", "alert"))
    portal.commit(a_run(30), reviewers=None)
    judge_changed(portal.workspace)
    assert not Notice.objects.exists()
    commit = portal.commit(reviewers=None)
    judge_changed(portal.workspace)
    portal.gate(commit)
    portal.gate(commit, "git.example.com/shop/orders")
    assert sorted(notice.title.split()[0] for notice in Notice.objects.all()) == ["Alert", "Review"]


def test_an_admin_adds_and_tests_a_channel_whose_address_stays_secret(portal, chat):
    admin = portal.pages("admin")
    assert "not an Apprise address" in admin.post("/notifications/", {"name": "chat", "address": "nonsense"}).text
    assert (
        "hook-secret" not in admin.post("/notifications/", {"name": "chat", "address": chat.address}, follow=True).text
    )
    channel = Channel.objects.get()
    assert b"hook-secret" not in bytes(channel.address)
    assert portal.pages("reviewer").post(f"/notifications/{channel.pk}/").status_code == 403
    assert "A test went to chat" in admin.post(f"/notifications/{channel.pk}/", follow=True).text
    assert chat.requests[0][0] == "/hook-secret"
    admin.post(f"/notifications/{channel.pk}/", {"remove": ""})
    assert not Channel.objects.exists()
    with pytest.raises(Invalid):
        add_channel(portal.operator, "chat", chat.address, personal=True)


def test_personal_mail_goes_to_those_concerned_alone(portal):
    heard = []

    class Smtp(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                heard.append(line.decode().strip())
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    heard.extend(iter(self.rfile.readline, b".\r\n"))
                self.wfile.write(b"250 ok\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Smtp) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = f"mailto://127.0.0.1:{server.server_address[1]}?from=portal@example.com&to=team@example.com"
        add_channel(portal.operator, "mail", address, personal=True)
        notify(portal.workspace, Topic.REVIEWS, "For nobody in particular", "", "/")
        notify(
            portal.workspace, Topic.REVIEWS, "A question\r\nBcc: other@example.com", "<img>", "/", ["ada@example.com"]
        )
        deliver(portal.workspace)
    assert [line.lower() for line in heard if str(line).lower().startswith("rcpt")] == ["rcpt to:<ada@example.com>"]
    mail = email.message_from_bytes(
        b"".join(line for line in heard if isinstance(line, bytes)), policy=email.policy.SMTP
    )
    assert (mail.get_content_type(), mail.get_content().split()[0]) == ("text/plain", "<img>")
    assert not Notice.objects.exists()


def test_a_personal_notice_goes_to_none_of_the_channels_own_recipients():
    address = "mailto://user:password@example.com/first@example.com?to=a@example.com&cc=b@example.com&bcc=c@example.com"
    service = service_at(address, "ann@example.com")
    assert (service.targets, service.cc, service.bcc) == ([(False, "ann@example.com")], set(), set())
