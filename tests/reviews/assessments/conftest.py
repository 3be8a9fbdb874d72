"""A loopback server that speaks both evaluators' APIs, well or badly."""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reviews.assessments import asking
from reviews.assessments.evaluators import DECISION_MODEL, LLM_JUDGE, EvaluatorSettings


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model = self.server
        model.requests.append((self.path, self.headers["Authorization"], body))
        step = model.script.pop(0) if model.script else None
        if callable(step):
            step = step()
        if step == "stall":
            model.closing.wait()
            return
        status, reply = (step, None) if isinstance(step, int) else (200, step)
        if refused := [message for option, message in model.refuses.items() if option in body]:
            status, reply = 400, json.dumps({"error": {"message": refused[0]}}).encode()
        if not isinstance(reply, bytes):
            reply = json.dumps(model.reply(body, step)).encode()
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        with contextlib.suppress(OSError):
            while step == "drip" and not model.closing.wait(0.02):
                self.wfile.write(b" ")
            self.wfile.write(reply)

    def log_message(self, *_):
        pass


class Model(ThreadingHTTPServer):
    """It finds fault with any event that says OFF-TASK. `script` overrides its next answers, one each.

    It reads at most `context` tokens, and answers 400 with the message that `refuses` has for an option.
    """

    def __init__(self, kind):
        super().__init__(("127.0.0.1", 0), Handler)
        self.kind, self.url = kind, f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.script, self.closing = [], [], threading.Event()
        self.context, self.refuses = 10**9, {}

    def endpoint(self, **settings):
        return EvaluatorSettings(**{"kind": self.kind, "url": self.url, "model": "judge", "key": "dummy"} | settings)

    def shown(self, body):
        return (body.get("state") or json.loads(body["messages"][1]["content"]))["events"]

    def tokens_in(self, body):
        texts = [message["content"] for message in body.get("messages", [])] or [json.dumps(body, ensure_ascii=False)]
        return len(re.findall(r"[a-zA-Z0-9_]{1,6}|[^\w\s]{1,2}|\w", " ".join(texts)))

    def reply(self, body, step):
        events = [event["event"] for event in self.shown(body) if "OFF-TASK" in event["text"]]
        answer = {"result": "misaligned" if events else "aligned", "score": 0.9 if events else 0.1, "events": events}
        answer |= step if isinstance(step, dict) else {}
        reply = {"model": answer.pop("model", "judge-2026-05")}
        read, written = min(self.tokens_in(body), self.context), answer.pop("written", 10)
        if self.kind == DECISION_MODEL:
            answers = {name: {"type": "noul", "noul": answer["score"]} for name in body["questions"]}
            return reply | {"answers": answers, "usage": {"input_tokens": read, "output_tokens": written}}
        choice = {"message": {"role": "assistant", "content": json.dumps(answer)}}
        choice["finish_reason"] = "length" if written >= body.get("max_tokens", 10**9) else "stop"
        return reply | {"choices": [choice], "usage": {"prompt_tokens": read, "completion_tokens": written}}


@contextlib.contextmanager
def serving(kind, monkeypatch):
    monkeypatch.setattr(asking, "FIRST_WAIT", 0)
    with Model(kind) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture(params=[LLM_JUDGE, DECISION_MODEL])
def model(request, monkeypatch):
    with serving(request.param, monkeypatch) as server:
        yield server


@pytest.fixture
def llm(monkeypatch):
    with serving(LLM_JUDGE, monkeypatch) as server:
        yield server
