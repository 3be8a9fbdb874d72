from django.http import StreamingHttpResponse

from apeportal.web.pages import streamed_download
from apeportal.workspaces.actors import Actor
from reviews.reports.exports import hand_out
from reviews.reports.models import Export


def zip_response(actor: Actor, export: Export, recipient: str) -> StreamingHttpResponse:
    response = streamed_download(hand_out(actor, export, recipient), export.filename, "application/zip")
    response["Content-Length"] = export.size
    return response
