"""The OTLP/HTTP receiver. Replies, errors too, come in the request's own encoding."""

from typing import Any

from fastapi import APIRouter, Request, Response
from google.protobuf.json_format import MessageToJson, ParseDict
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.concurrency import run_in_threadpool

from failgraph.api.access import CurrentRuntime, WritingCaller
from failgraph.api.errors import RETRY_AFTER, problem, public_detail
from failgraph.api.monitoring import CurrentMetrics
from failgraph.graph_schema import IncompatibleStore, InvalidInput, Overloaded, TooLarge, Unavailable
from failgraph.service.ingest.live import receive_spans
from failgraph.traces import MAX_SPANS, decode_otlp

router = APIRouter(tags=["traces"])

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_DEFLATE = ("deflate", "zlib")
_CONTENT = {
    _PROTOBUF: {"schema": {"type": "string", "format": "binary"}},
    _JSON: {"schema": {"type": "object"}},
}
_DESCRIPTION: dict[str, Any] = {
    "openapi_extra": {"requestBody": {"required": True, "content": _CONTENT}},
    "responses": {
        status: {"description": "An OTLP message.", "content": _CONTENT}
        for status in (200, 400, 413, 429, 503)
    },
}


@router.post("/v1/traces", **_DESCRIPTION)
async def receive_traces(
    request: Request, runtime: CurrentRuntime, caller: WritingCaller, metrics: CurrentMetrics
) -> Response:
    """Spans are stored before the reply, and become a run once their trace is complete or quiet."""
    return await _receive(request, runtime, caller.team, metrics, logs=False)


@router.post("/v1/logs", **_DESCRIPTION)
async def receive_logs(
    request: Request, runtime: CurrentRuntime, caller: WritingCaller, metrics: CurrentMetrics
) -> Response:
    """Records that hold a model call's messages are added to its span. All others are dropped."""
    return await _receive(request, runtime, caller.team, metrics, logs=True)


async def _receive(
    request: Request, runtime: CurrentRuntime, team: str, metrics: CurrentMetrics, *, logs: bool
) -> Response:
    encoding = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if encoding not in _CONTENT:
        return problem(415, f"the content type must be {_PROTOBUF} or {_JSON}")
    compression = request.headers.get("content-encoding", "").strip().lower()
    if compression not in ("", "identity", "gzip", "zstd", *_DEFLATE):
        return problem(415, "the content encoding must be gzip, deflate, zstd or none")
    try:
        async with request.app.state.span_queue.turn():
            body = await request.body()
            batch = await run_in_threadpool(
                decode_otlp, body, protobuf=encoding == _PROTOBUF, logs=logs, deflated=compression in _DEFLATE
            )
            too_many = await run_in_threadpool(receive_spans, runtime, team, batch.spans)
    except InvalidInput as error:
        return _reply(Status(message=str(error)), encoding, 413 if isinstance(error, TooLarge) else 400)
    except (Unavailable, IncompatibleStore) as error:
        # An exporter drops its spans at any other status than these two.
        status = 429 if isinstance(error, Overloaded) else 503
        return _reply(Status(message=public_detail(error)), encoding, status)
    rejected = batch.rejected + too_many
    metrics.spans.labels("accepted").inc(len(batch.spans) - too_many)
    metrics.spans.labels("rejected").inc(rejected)
    lost = {
        "rejected_log_records" if logs else "rejected_spans": rejected,
        "error_message": batch.message or f"a trace has over {MAX_SPANS:,} spans",
    }
    reply = ExportLogsServiceResponse() if logs else ExportTraceServiceResponse()
    return _reply(ParseDict({"partial_success": lost}, reply) if rejected else reply, encoding, 200)


def _reply(message: Message, encoding: str, status: int) -> Response:
    body = message.SerializeToString() if encoding == _PROTOBUF else MessageToJson(message, indent=None)
    return Response(body, status, RETRY_AFTER if status in (429, 503) else None, encoding)
