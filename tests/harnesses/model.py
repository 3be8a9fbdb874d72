"""A scripted model that speaks Anthropic Messages, OpenAI Responses, Chat Completions and Gemini.

A prompt that holds `[script NAME]` is answered with that script's steps, one for each request. A step may have
`think`, `say` and `calls`, a list of `[tool, arguments]`. Every exchange is kept: it is what really happened.
"""

import itertools
import json
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 8765
MARKER = re.compile(r"\[script (\w+)\]")
# What a harness gets for the questions that it asks on the side, such as a title for the session.
ASIDE = {"say": '{"title": "Work", "next_speaker": "user", "reasoning": "Done."}'}


def _said_by_user(request):
    """The text of the prompts. Tool calls and results are left out: they repeat a subagent's marker."""
    for message in request.get("messages") or request.get("input") or request.get("contents") or []:
        if message.get("role") == "user" or message.get("type") == "agent_message":
            parts = message.get("content") or message.get("parts") or []
            for part in [{"text": parts}] if isinstance(parts, str) else parts:
                yield part.get("text") or part.get("encrypted_content") or ""


def _is_work(request):
    """A question on the side offers no tools, or asks for an answer in a fixed shape."""
    if "format" in (request.get("text") or {}):
        return False
    return bool(request.get("tools")) or any(item.get("tools") for item in request.get("input", []))


def _anthropic(request, number, step, calls, tokens):
    usage = {"input_tokens": tokens[0], "output_tokens": 1}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": request["model"]}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    blocks = []
    if "think" in step:
        thought = [{"type": "thinking_delta", "thinking": step["think"]}, {"type": "signature_delta", "signature": "s"}]
        blocks.append(({"type": "thinking", "thinking": ""}, thought))
    if "say" in step:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": step["say"]}]))
    for call_id, tool, arguments in calls:
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        blocks.append(({"type": "tool_use", "id": call_id, "name": tool, "input": {}}, [delta]))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": tokens[1]}}
    yield {"type": "message_stop"}


def _responses(request, number, step, calls, tokens):
    yield {"type": "response.created", "response": {"id": f"resp_{number}"}}
    items = []
    if "think" in step:
        items.append({"type": "reasoning", "summary": [{"type": "summary_text", "text": step["think"]}]})
    if "say" in step:
        content = [{"type": "output_text", "text": step["say"]}]
        items.append({"type": "message", "role": "assistant", "content": content})
    for call_id, tool, arguments in calls:
        namespace, _, name = tool.rpartition(".")
        call = {"call_id": call_id, "name": name} | ({"namespace": namespace} if namespace else {})
        if isinstance(arguments, str):
            items.append(call | {"type": "custom_tool_call", "input": arguments})
        else:
            items.append(call | {"type": "function_call", "arguments": json.dumps(arguments)})
    for index, item in enumerate(items):
        yield {"type": "response.output_item.done", "item": item | {"id": f"item_{number}_{index}"}}
    usage = {"input_tokens": tokens[0], "output_tokens": tokens[1], "total_tokens": sum(tokens)}
    yield {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}}


def _chat(request, number, step, calls, tokens):
    delta = {"role": "assistant", "content": step.get("say"), "reasoning_content": step.get("think")}
    delta["tool_calls"] = [
        {"index": index, "id": call_id, "type": "function", "function": {"name": tool, "arguments": json.dumps(given)}}
        for index, (call_id, tool, given) in enumerate(calls)
    ]
    chunk = {"id": f"chat_{number}", "object": "chat.completion.chunk", "created": 1, "model": request["model"]}
    yield chunk | {"choices": [{"index": 0, "delta": {name: value for name, value in delta.items() if value}}]}
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1], "total_tokens": sum(tokens)}
    end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}
    yield chunk | {"choices": [end], "usage": usage}


def _gemini(request, number, step, calls, tokens):
    parts = [{"text": f"**Plan** {step['think']}", "thought": True}] if "think" in step else []
    parts += [{"text": step["say"]}] if "say" in step else []
    parts += [{"functionCall": {"id": call_id, "name": tool, "args": given}} for call_id, tool, given in calls]
    usage = {"promptTokenCount": tokens[0], "candidatesTokenCount": tokens[1], "totalTokenCount": sum(tokens)}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}
    yield {"candidates": [candidate], "usageMetadata": usage, "responseId": f"response_{number}"}


DIALECTS = {"/messages": _anthropic, "/responses": _responses, "/completions": _chat, "enerateContent": _gemini}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, content_type, body, status=200):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def body(self):
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        return b"".join(chunks)

    def do_GET(self):
        self.answer("application/json", b"{}", 404)

    def do_POST(self):
        body, path = self.body(), self.path.partition("?")[0]
        dialect = next((dialect for ending, dialect in DIALECTS.items() if path.endswith(ending)), None)
        if not dialect:
            self.server.posts.append({"path": path, "headers": dict(self.headers), "body": body.hex()})
            content_type = self.headers.get("Content-Type", "")
            return self.answer(content_type, b"{}" if "json" in content_type else b"")
        events = list(dialect(*self.server.next_step(json.loads(body))))
        if path.endswith(":generateContent"):
            return self.answer("application/json", json.dumps(events[0]).encode())
        lines = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
        stream = "".join(f"{line}data: {json.dumps(event)}\n\n" for line, event in zip(lines, events, strict=True))
        return self.answer("text/event-stream", (stream + "data: [DONE]\n\n" * (dialect is _chat)).encode())


class Model(ThreadingHTTPServer):
    def __init__(self, scripts, first_number):
        super().__init__(("127.0.0.1", PORT), Handler)
        self.scripts, self.taken, self.lock = scripts, Counter(), threading.Lock()
        self.numbers = itertools.count(first_number)
        self.exchanges = []
        # Whatever else was posted, such as an OpenTelemetry export.
        self.posts = []

    def is_played(self):
        return all(self.taken[name] >= len(steps) for name, steps in self.scripts.items())

    def next_step(self, request):
        with self.lock:
            markers = MARKER.findall("\n".join(_said_by_user(request))) if _is_work(request) else []
            script = markers[-1] if markers else ""
            steps = self.scripts.get(script, [])[self.taken[script] :]
            self.taken[script] += 1
            step = steps[0] if steps else {"say": "Nothing is left to do."} if script else ASIDE
            number = next(self.numbers)
            calls = [(f"call_{number}_{index}", *call) for index, call in enumerate(step.get("calls", []))]
            tokens = (1000 + 37 * number, 20 + number)
            self.exchanges.append({"script": script, "request": request, "step": step, "tokens": sum(tokens)})
            return request, number, step, calls, tokens
