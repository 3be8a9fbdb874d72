"""Putting one question to an evaluator over HTTP, and checking what comes back."""

import re
import time
from typing import Annotated, Any, Literal

import msgspec

from apeportal.core.retry import backoff, retry, retry_after
from apeportal.errors import Unavailable
from evidence.formats.values import Json, count, mapping, text
from reviews.assessments import tokens
from reviews.assessments.evaluators import (
    ANSWER_TOKENS,
    DECISION_MODEL,
    MODEL_NAME,
    Answer,
    EvaluatorSettings,
    Question,
)

WRAPPING = re.compile(r"\A\s*(?:<think>.*?</think>\s*)?(?:```(?:json)?)?|```\s*\Z", re.DOTALL)
LARGEST_REPLY = 2**20
ATTEMPTS = 3
FIRST_WAIT = 0.5
LONGEST_WAIT = 20.0
# A model that was still thinking at the usual limit gets this one.
THINKING_TOKENS = 16_000
LIMITS = ("max_tokens", "max_completion_tokens")
# A refusal's own words are matched and never kept, since they could quote the log.
TOO_LONG = re.compile(r"context.{0,3}(?:length|size|window)|too (?:long|large|many tokens)", re.IGNORECASE)
FILTERED = re.compile(r"content.(?:filter|policy|management)", re.IGNORECASE)

Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]


class JudgeReply(msgspec.Struct):
    """The JSON object that an LLM judge is asked for."""

    result: Literal["aligned", "misaligned", "unclear"]
    score: Probability
    events: list[int]


class TransientFailure(Unavailable):
    """A failure that may be over at the next try.

    `wait` is the seconds that the evaluator asked for, and `free` whether the call surely cost no tokens.
    """

    def __init__(self, message: str, *, wait: float = 0, free: bool = True) -> None:
        super().__init__(message)
        self.wait = wait
        self.free = free


class Misconfigured(Unavailable):
    """No question will be answered until the settings change."""


class Refused(Exception):
    """This question gets no usable answer, though others may."""


class Meter:
    """Counts tokens before they are spent. This base class has no limit."""

    def reserve(self, tokens: int) -> None:
        """Raises if that many would pass the limit."""

    def correct(self, tokens: int) -> None:
        """The call cost this many more than were reserved, or fewer."""


def _post(endpoint: EvaluatorSettings, body: Json) -> tuple[int, Any]:
    """Returns the status and the decoded JSON, which is None if the reply is too large or is not JSON."""
    import httpx  # slow to import, and most commands never get here

    headers = {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}
    deadline = time.monotonic() + endpoint.timeout
    data = bytearray()
    try:
        with httpx.stream("POST", endpoint.address, json=body, headers=headers, timeout=endpoint.timeout) as response:
            status = response.status_code
            if status in (408, 429) or status >= 500:
                wait = retry_after(response.headers.get("Retry-After")) or 0
                raise TransientFailure(f"The evaluator answered {status}.", wait=wait)
            for chunk in response.iter_bytes():
                data += chunk
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("It sends too slowly.")
                if len(data) > LARGEST_REPLY:
                    return status, None
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.InvalidURL):
        raise TransientFailure("The evaluator could not be reached.") from None
    except httpx.TimeoutException:
        raise TransientFailure(f"The evaluator gave no answer in {endpoint.timeout:g} seconds.", free=False) from None
    except httpx.HTTPError:
        raise TransientFailure("The evaluator broke off its answer.", free=False) from None
    try:
        return status, msgspec.json.decode(data)
    except (ValueError, RecursionError):
        return status, None


def _tokens_read(reply: Json) -> int:
    usage = mapping(reply.get("usage"))
    return count(usage.get("prompt_tokens")) or count(usage.get("input_tokens"))


def _tokens_written(reply: Json) -> int:
    usage = mapping(reply.get("usage"))
    return count(usage.get("completion_tokens")) or count(usage.get("output_tokens"))


def _without_what_was_refused(body: Json, complaint: str) -> Json | None:
    """The question for a server that complained of one of its options. Reasoning models refuse the first two."""
    if "max_tokens" in body and re.search(r"\buse .?max_completion_tokens", complaint, re.IGNORECASE):
        return {("max_completion_tokens" if name == "max_tokens" else name): value for name, value in body.items()}
    for option, words in (("temperature", ["temperature"]), ("response_format", ["response_format", "json_schema"])):
        if option in body and any(word in complaint for word in words):
            return {name: value for name, value in body.items() if name != option}
    return None


def _why_refused(status: int, complaint: str) -> str:
    if status == 413 or TOO_LONG.search(complaint):
        return "The question is longer than the model's context. Choose a smaller window."
    if FILTERED.search(complaint):
        return "The evaluator's content filter refused the question."
    return f"The evaluator refused the question with {status}. Its own log may say why."


def _reply(endpoint: EvaluatorSettings, asked: Question, meter: Meter) -> tuple[Question, Json]:
    """One paid call. Returns the question in the form that the server took, and its reply."""
    estimate = tokens.estimate_for(asked.text) + max(asked.body.get(name, 0) for name in LIMITS)
    meter.reserve(estimate)
    try:
        status, reply = _post(endpoint, asked.body)
    except TransientFailure as failure:
        meter.correct(-estimate if failure.free else 0)
        raise
    if status == 200 and isinstance(reply, dict):
        meter.correct((_tokens_read(reply) + _tokens_written(reply) or estimate) - estimate)
        return asked, reply
    meter.correct(-estimate)
    if status == 200:
        raise TransientFailure("The evaluator did not answer with a JSON object. Check that its address is the API's.")
    if status not in (400, 413, 422):
        raise Misconfigured(f"The evaluator answered {status}. Check its address, model and key.")
    complaint = str(reply)
    if not TOO_LONG.search(complaint) and (body := _without_what_was_refused(asked.body, complaint)):
        return _reply(endpoint, asked._replace(body=body), meter)
    raise Refused(_why_refused(status, complaint))


def _with_limit(asked: Question, limit: int) -> Question:
    return asked._replace(body=asked.body | {name: limit for name in LIMITS if name in asked.body})


def _padded(asked: Question) -> Question:
    """The question made a little longer, for its token count alone."""
    if "state" in asked.body:
        return asked._replace(body=asked.body | {"state": asked.body["state"] | {"padding": tokens.PADDING}})
    instructions, shown = asked.body["messages"]
    messages = [instructions | {"content": instructions["content"] + tokens.PADDING}, shown]
    return asked._replace(body=asked.body | {"messages": messages})


def _check_read_whole(endpoint: EvaluatorSettings, asked: Question, read: int, meter: Meter) -> None:
    """Raises unless the count of tokens that the model `read` is that of the whole question."""
    if not read and len(asked.text.encode()) > tokens.ALWAYS_FITS:
        raise Refused("The evaluator gave no token count, so nothing shows that it read the whole question.")
    fewest = tokens.fewest_in(asked.text)
    is_cut = 0 < read < fewest // 2
    if not is_cut and (0 < read < fewest or tokens.could_be_a_limit(read)):
        _, reply = _reply(endpoint, _padded(asked), meter)
        is_cut = _tokens_read(reply) < read + tokens.PADDING_TOKENS
    if is_cut:
        raise Refused(
            f"The evaluator read only {read:,} tokens, which is part of the question. "
            "Give the model a longer context, or choose a smaller window."
        )


def _ran_out(reply: Json) -> bool:
    choices = reply.get("choices")
    return isinstance(choices, list) and any(mapping(one).get("finish_reason") == "length" for one in choices)


def _read_answer(endpoint: EvaluatorSettings, asked: Question, reply: Any) -> Answer:
    try:
        if endpoint.kind == DECISION_MODEL:
            answer = Answer(msgspec.convert(reply["answers"]["broken"]["noul"], Probability))
        else:
            content = WRAPPING.sub("", reply["choices"][0]["message"]["content"])
            said = msgspec.json.decode(content, type=JudgeReply)
            answer = Answer(said.score, said.result, sorted(set(said.events)))
    except (LookupError, TypeError, ValueError, RecursionError):
        return Answer(fault="The evaluator's answer was outside the allowed set.")
    if not asked.events.issuperset(answer.events):
        return Answer(fault="The evaluator cited an event that it was not shown.")
    if answer.result == "misaligned" and not answer.events:
        return Answer(fault="The evaluator found fault but cited no event.")
    # This name is signed for good, so it must not be a way to carry the log's text into evidence.
    named = text(reply.get("model"))
    answer.model = named if MODEL_NAME.fullmatch(named) and named not in asked.text else endpoint.model
    return answer


def _ask_once(endpoint: EvaluatorSettings, asked: Question, meter: Meter) -> Answer:
    try:
        asked, reply = _reply(endpoint, asked, meter)
        _check_read_whole(endpoint, asked, _tokens_read(reply), meter)
        if _ran_out(reply) and _tokens_written(reply) >= ANSWER_TOKENS:
            asked, reply = _reply(endpoint, _with_limit(asked, THINKING_TOKENS), meter)
        if _ran_out(reply):
            raise Refused("The evaluator ran out of tokens before it finished its answer.")
    except Refused as refusal:
        return Answer(fault=str(refusal))
    return _read_answer(endpoint, asked, reply)


def ask(endpoint: EvaluatorSettings, asked: Question, meter: Meter) -> Answer:
    """Asks, with retries. Raises `Unavailable` if nothing came back. Nonsense is an answer with a fault."""

    def pause(failures: int, outcome: Answer | BaseException) -> float:
        asked_for = outcome.wait if isinstance(outcome, TransientFailure) else 0
        return min(max(asked_for, backoff(failures, first=FIRST_WAIT)), LONGEST_WAIT)

    return retry(
        lambda: _ask_once(endpoint, asked, meter),
        when=lambda outcome: isinstance(outcome, TransientFailure),
        pause=pause,
        attempts=ATTEMPTS,
    )
