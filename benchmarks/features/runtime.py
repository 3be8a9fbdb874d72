import itertools
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec

from benchmarks.harness import Bench, timed
from evidence.formats.keys import PrivateKey
from evidence.formats.receipts.entries import Delegation
from evidence.formats.receipts.recording import Recorder
from evidence.formats.receipts.verifying import verify_chain
from evidence.runtime.client import Client, Run, reference

RUNTIMES, EXECUTIONS, EVENTS = 2, 3, 10_000


def _work(run: Run, events: int) -> None:
    for number in range(events // 2):
        plan = run.model_call("example-model-1", prompt_tokens=800 + number, completion_tokens=64)
        result = reference(f"evidence://checks/{run.id}/{number}", str(number).encode())
        run.tool_call("payment.check", duration_ms=84, result_schema="check/v1", causation_id=plan, references=[result])


def _sustained(bench: Bench, batch: int) -> dict[str, float]:
    """From the first start to the last seal, with the clients on the same cores."""
    token = bench.token

    def runtime(_: int) -> None:
        with Client(bench.url, token) as client:
            for _ in range(EXECUTIONS):
                with client.execution(uuid.uuid4().hex, "bench-agent", batch=batch) as run:
                    _work(run, EVENTS)

    began = time.perf_counter()
    with ThreadPoolExecutor(RUNTIMES) as pool:
        list(pool.map(runtime, range(RUNTIMES)))
    return {"events_per_second": round(RUNTIMES * EXECUTIONS * EVENTS / (time.perf_counter() - began))}


def _executions(bench: Bench) -> dict[str, Any]:
    with Client(bench.url, bench.token) as client:

        def short_execution() -> None:
            with client.execution(uuid.uuid4().hex, "bench-agent", batch=100) as run:
                _work(run, 40)

        with client.execution(uuid.uuid4().hex, "bench-agent") as run:
            return {
                "API, append one event": timed(lambda: run.tool_call("payment.check"), 100),
                "API, start, 40 events and seal": timed(short_execution),
                "page, running execution": timed(lambda: bench.pages.get(f"executions/{run.id}/")),
                "page, execution list": timed(lambda: bench.pages.get("executions/")),
            }


def _replays(bench: Bench) -> dict[str, Any]:
    """Only asked for, so the adapter is never called."""
    with Client(bench.url, bench.token) as client, client.execution(uuid.uuid4().hex, "bench-agent", batch=100) as run:
        _work(run, 40)
    adapter = f"adapter-{run.id}"
    adding = bench.command("adapter", "add", adapter, "http://127.0.0.1/replay", "--reporter", "bench")
    asked = {"intervention": "withhold-result", "sequence": 2, "reason": "Why?", "cost_bearer": "Audit"}

    def ask() -> Any:
        return bench.api.post(f"executions/{run.id}/replays/", json=asked | {"adapter": adapter})

    replay = ask().json()["id"]
    return {
        "command, register an adapter": adding,
        "API, ask for a replay": timed(ask),
        "page, sealed execution": timed(lambda: bench.pages.get(f"executions/{run.id}/")),
        "page, replay": timed(lambda: bench.pages.get(f"executions/replays/{replay}/")),
    }


def _receipts(bench: Bench) -> dict[str, Any]:
    key, delegation = PrivateKey.generate(), Delegation.of(b"task").answered(b"result")
    (public := bench.folder / "subagent.pub").write_text(key.public.pem)
    bench.apeportal.run("trust", "add", public, "--name", f"subagent-{delegation.nonce}", "--for", "receipt")
    recorder, numbers = Recorder(key, delegation.task, delegation.nonce), itertools.count()
    signing = timed(lambda: recorder.step("read", b"document", str(next(numbers)).encode()), 999)
    (file := bench.folder / "receipts.jsonl").write_bytes(chain := recorder.finish(b"result"))
    question = {"receipts": list(map(msgspec.json.decode, recorder.envelopes)), "delegation": delegation.as_json()}
    return {
        "library, sign a step": signing,
        "library, verify 1,000 steps": timed(lambda: verify_chain(chain, [key.public], delegation), 5),
        "API, verify 1,000 steps": timed(lambda: bench.api.post("receipts/verify/", json=question), 5),
        "command, verify 1,000 steps": bench.command("verify", file, "--key", public),
    }


def measure(bench: Bench) -> dict[str, Any]:
    sustained = {f"API, batches of {batch:,}, sealing included": _sustained(bench, batch) for batch in (100, 1000)}
    return sustained | _executions(bench) | _replays(bench) | _receipts(bench)
