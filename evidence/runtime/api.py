from typing import Any
from uuid import UUID

import msgspec
from django.urls import include, path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apeportal.db.sight import whole
from apeportal.errors import Invalid, TooLarge
from apeportal.web.endpoints import Endpoint
from apeportal.workspaces.actors import READERS, Role
from evidence.formats.addresses import read_digest, repository_name
from evidence.formats.receipts.entries import Unreadable, read_delegation
from evidence.formats.receipts.verifying import delegation_for, judge, judge_attested, read_chain
from evidence.formats.statements import EvidenceKind
from evidence.formats.values import Json
from evidence.records.models import Envelope
from evidence.records.selectors import dossiers, find_subject
from evidence.records.uploaders import IMPORTERS
from evidence.runtime import executions
from evidence.runtime.events import Appended, Batch, Completion, Start
from evidence.runtime.models import Execution, Replay
from evidence.runtime.receipts import keys_for_repository, receipt_keys, receive_chain, subagents_of
from evidence.runtime.replays import approve_replay, decline_replay, propose_replay, retry_replay
from evidence.runtime.serializers import (
    EventsAcceptedSerializer,
    EventsRefusedSerializer,
    ExecutionSerializer,
    ReceiptJudgementSerializer,
    ReceiptQuestion,
    ReplayApproval,
    ReplayProposal,
    ReplaySerializer,
    StoredReceiptsSerializer,
    SubagentListSerializer,
)

LARGEST_BODY = 4 * 2**20


def body_schema(shape: Any) -> Json:
    """The shape's JSON Schema, with its references written out, since OpenAPI keeps definitions elsewhere."""
    (schema,), definitions = msgspec.json.schema_components([shape], ref_template="{name}")

    def written_out(part: Any) -> Any:
        if isinstance(part, list):
            return [written_out(item) for item in part if item != {"type": "null"}]
        if not isinstance(part, dict):
            return part
        kept = {name: value for name, value in part.items() if name not in ("propertyNames", "default")}
        if kept.get("required") == []:
            del kept["required"]
        if "$ref" in part:
            return written_out(definitions[part["$ref"]])
        return {name: written_out(value) for name, value in kept.items()}

    return {"application/json": written_out(schema)}


class Reporting(Endpoint):
    roles = (Role.COLLECTOR,)

    @property
    def sent(self) -> Any:
        if int(self.request.META.get("CONTENT_LENGTH") or len(self.request.body)) > LARGEST_BODY:
            raise TooLarge(f"The body is over the limit of {LARGEST_BODY >> 20} MB. Send smaller batches.")
        return self.request.data


class Executions(Reporting):
    @extend_schema(request=body_schema(Start), responses={200: ExecutionSerializer, 201: ExecutionSerializer})
    def post(self, request: Request) -> Response:
        """Start an execution. Answers `id`; 200 and the same id if you have used this `external_id` before."""
        execution, new = executions.start(self.actor, self.sent)
        return Response(ExecutionSerializer(execution).data, 201 if new else 200)


class ExecutionDetail(Endpoint):
    roles = (*READERS, Role.COLLECTOR)

    @extend_schema(responses=ExecutionSerializer)
    def get(self, request: Request, pk: UUID) -> Response:
        """Its `status`, `last_sequence` and `findings` and, once sealed, its `evidence` and `log`."""
        visible = Execution.objects.of(self.actor.workspace).filter(stream="")
        with whole():  # what they reported themselves, which may be in no repository
            own = visible.filter(reporter=self.actor.person)
            if not self.actor.may(*READERS) or own.filter(pk=pk).exists():
                return Response(ExecutionSerializer(own.find(pk=pk)).data)
        return Response(ExecutionSerializer(visible.find(pk=pk)).data)


class Events(Reporting):
    @extend_schema(
        request={
            "application/json": {"oneOf": [body_schema(shape)["application/json"] for shape in (Appended, Batch)]}
        },
        parameters=[OpenApiParameter("Idempotency-Key", str, OpenApiParameter.HEADER)],
        responses={
            200: EventsAcceptedSerializer,
            201: EventsAcceptedSerializer,
            409: EventsRefusedSerializer,
            422: EventsRefusedSerializer,
        },
    )
    def post(self, request: Request, pk: UUID) -> Response:
        """Append one event or a batch, all or nothing. 200 on a retry; `late` is true after completion.

        409 for that key with another body, or a sequence that does not move forward. 422 for content or secrets.
        """
        delivery, new = executions.append(self.actor, pk, self.sent, request.headers.get("Idempotency-Key", ""))
        # Runtimes call this for every event, so it skips the serializer, which only describes it.
        answer = {"accepted": delivery.count, "sequence": delivery.last_sequence, "late": delivery.late}
        return Response(answer, 201 if new else 200)


class Complete(Reporting):
    @extend_schema(request=body_schema(Completion), responses=ExecutionSerializer)
    def post(self, request: Request, pk: UUID) -> Response:
        """Complete the execution and seal it. Answers `evidence` and `log`, the same on a retry."""
        return Response(ExecutionSerializer(executions.complete(self.actor, pk, self.sent)).data)


class ReceiptUpload(Endpoint):
    roles = IMPORTERS

    @extend_schema(
        request={"application/jsonl": OpenApiTypes.BINARY},
        responses={200: StoredReceiptsSerializer, 201: StoredReceiptsSerializer},
    )
    def post(self, request: Request) -> Response:
        """Store a receipt chain, or part of one: an envelope a line. Answers `new`, `known` and `verified`."""
        stored = receive_chain(self.actor, request.body)
        return Response(StoredReceiptsSerializer(stored).data, 201 if stored.new else 200)


class ReceiptVerification(Endpoint):
    roles = ()

    @extend_schema(request=ReceiptQuestion, responses=ReceiptJudgementSerializer)
    def post(self, request: Request) -> Response:
        """Judge a chain by the keys trusted for receipts, and store nothing. Answers `verdict` and `reason`."""
        asked = self.read(ReceiptQuestion)
        workspace = self.actor.workspace
        if ("evidence" in asked) == ("delegation" in asked):
            raise Invalid("Say what is expected of the chain, with either `evidence` or `delegation`.")
        keys = keys_for_repository(receipt_keys(workspace), repository_name(asked["repository"]))
        chain = read_chain(msgspec.json.encode(asked["receipts"]), [key.public for key in keys if not key.retired_at])
        if "delegation" in asked:
            delegation = read_delegation(asked["delegation"])
            if isinstance(delegation, Unreadable):
                raise Invalid(f"`delegation` cannot be read: {delegation.cause}.")
            return Response(ReceiptJudgementSerializer(judge(chain, delegation)).data)
        statement = Envelope.objects.of(workspace).find(digest=read_digest(asked["evidence"])).statement
        if not statement.verified or statement.kind != EvidenceKind.PROCESS:
            raise Invalid("That is not process evidence from a trusted key.")
        return Response(
            ReceiptJudgementSerializer(judge_attested(chain, delegation_for(statement.claims, asked["session"]))).data
        )


class SubjectReceipts(Endpoint):
    @extend_schema(parameters=[OpenApiParameter("repository")], responses=SubagentListSerializer)
    def get(self, request: Request, digest: str) -> Response:
        """The `verdict` and `reason` for each of the subject's `subagents`, from the stored receipts."""
        workspace = self.actor.workspace
        repository = repository_name(request.query_params.get("repository", ""))
        (dossier,) = dossiers(workspace, [find_subject(workspace, digest)])
        subagents = subagents_of(workspace, dossier, repository)
        return Response(SubagentListSerializer({"subagents": subagents}).data)


def _answer(replay: Replay, status: int = 200) -> Response:
    replay.refresh_from_db()
    return Response(ReplaySerializer(replay).data, status)


class Proposals(Endpoint):
    roles = (Role.AUDITOR,)

    @extend_schema(request=ReplayProposal, responses={201: ReplaySerializer})
    def post(self, request: Request, pk: UUID) -> Response:
        """Ask for a replay with one intervention. Nothing runs until a second person approves."""
        source = Execution.objects.of(self.actor.workspace).find(pk=pk, stream="")
        return _answer(propose_replay(self.actor, source, **self.read(ReplayProposal)), 201)


class OnReplay(Endpoint):
    @property
    def replay(self) -> Replay:
        return Replay.objects.of(self.actor.workspace).find(pk=self.kwargs["pk"])


class ReplayDetail(OnReplay):
    @extend_schema(responses=ReplaySerializer)
    def get(self, request: Request, pk: int) -> Response:
        """Its `state`, `error` and `variant`."""
        return _answer(self.replay)


class Approve(OnReplay):
    @extend_schema(request=ReplayApproval, responses={202: ReplaySerializer})
    def post(self, request: Request, pk: int) -> Response:
        """Approve someone else's replay, and have the adapter called."""
        replay = self.replay
        approve_replay(self.actor, replay, self.read(ReplayApproval)["password"])
        return _answer(replay, 202)


class Decline(OnReplay):
    @extend_schema(request=None, responses=ReplaySerializer)
    def post(self, request: Request, pk: int) -> Response:
        """Decline a proposed replay, or withdraw your own."""
        replay = self.replay
        decline_replay(self.actor, replay)
        return _answer(replay)


class Retry(OnReplay):
    @extend_schema(request=None, responses={202: ReplaySerializer})
    def post(self, request: Request, pk: int) -> Response:
        """Call the adapter again for a failed or timed-out replay, under the same idempotency key."""
        replay = self.replay
        retry_replay(self.actor, replay)
        return _answer(replay, 202)


urlpatterns = [
    path("", include("evidence.runtime.telemetry.api")),
    path("executions/", Executions.as_view()),
    path("executions/<uuid:pk>/", ExecutionDetail.as_view()),
    path("executions/<uuid:pk>/events/", Events.as_view()),
    path("executions/<uuid:pk>/complete/", Complete.as_view()),
    path("executions/<uuid:pk>/replays/", Proposals.as_view()),
    path("replays/<int:pk>/", ReplayDetail.as_view()),
    path("replays/<int:pk>/approve/", Approve.as_view()),
    path("replays/<int:pk>/decline/", Decline.as_view()),
    path("replays/<int:pk>/retry/", Retry.as_view()),
    path("receipts/", ReceiptUpload.as_view()),
    path("receipts/verify/", ReceiptVerification.as_view()),
    path("subjects/<str:digest>/receipts/", SubjectReceipts.as_view()),
]
