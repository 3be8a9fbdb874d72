"""Live OTLP. The clients share the portal's cores, so the requests are built beforehand."""

import gzip
import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.harness import Bench, timed

SPANS = 200_000
SPANS_IN_A_REQUEST = 500  # the SDKs send up to 512
SPANS_IN_A_SESSION = 50
CLIENTS = 4
HEADERS = {"Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"}


def _request(tool: str, spans: int) -> bytes:
    request = ExportTraceServiceRequest()
    scope = request.resource_spans.add().scope_spans.add()
    for number in range(spans):
        if number % SPANS_IN_A_SESSION == 0:
            session = uuid.uuid4()
        now = time.time_ns()
        span = scope.spans.add(trace_id=session.bytes, span_id=os.urandom(8), name=f"execute_tool {tool}")
        span.start_time_unix_nano, span.end_time_unix_nano = now, now + 10**6
        attributes = {
            "session.id": str(session),
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "gen_ai.tool.call.id": f"call_{number}",
            "gen_ai.tool.call.arguments": f'{{"order": {number}}}',
            "gen_ai.tool.call.result": os.urandom(200).hex(),
        }
        for key, value in attributes.items():
            span.attributes.add(key=key, value={"string_value": value})
    return gzip.compress(request.SerializeToString(), 1)


def _sessions_found(bench: Bench, tool: str) -> int:
    found, address = 0, f"impact/?tool={tool}&limit=1000"
    while address:
        page = bench.api.get(address).json()
        found += sum(bool(hit["logs"]) for hit in page["results"])
        address = page["next"]
    return found


def measure(bench: Bench) -> dict[str, Any]:
    def send(body: bytes) -> None:
        bench.api.post("otlp/v1/traces", content=body, headers=HEADERS)

    one_span = timed(lambda: send(_request("lookup", 1)), 50)
    tool = f"tool_{uuid.uuid4().hex[:8]}"
    bodies = [_request(tool, SPANS_IN_A_REQUEST) for _ in range(SPANS // SPANS_IN_A_REQUEST)]
    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(send, bodies))
    acknowledged = time.perf_counter() - began
    while _sessions_found(bench, tool) < SPANS // SPANS_IN_A_SESSION:
        if time.perf_counter() - began > acknowledged + 600:
            raise RuntimeError("Some sessions that were acknowledged are not found.")
        time.sleep(2)
    searchable = time.perf_counter() - began
    return {
        "API, one span": one_span,
        "acknowledged": {"spans_per_second": round(SPANS / acknowledged)},
        "sealed and found": {
            "spans_per_second": round(SPANS / searchable),
            "seconds_after_the_last": round(searchable - acknowledged),
        },
    }
