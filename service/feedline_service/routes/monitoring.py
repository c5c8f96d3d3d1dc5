"""Statistics, metrics and the status page."""

from fastapi import APIRouter, Request, Response
from pydantic import ValidationError

from feedline_service import bodies
from feedline_service.monitoring.readers import Report
from feedline_service.routes.common import Served, json_response
from feedline_service.streaming import on_thread
from feedline_wire import SpecError

router = APIRouter()


@router.get("/pipelines/{pipeline}/stats")
async def stats(pipeline: str, service: Served) -> Response:
    """The current and the latest readers."""
    id = await on_thread(service.registry.catalog.resolve, pipeline)
    watch = service.monitor.watches.get(id)
    readers = watch.shown_readers() if watch else []
    return json_response({"id": id, "readers": [reader.describe() for reader in readers]})


@router.post("/pipelines/{id}/readers/{stream}/report", status_code=204)
async def report(id: str, stream: str, request: Request, service: Served) -> None:
    """Takes a client's account of how long its trainer has waited."""
    try:
        report = Report.model_validate_json(await bodies.read_body(request))
    except ValidationError as error:
        fault = error.errors()[0]
        raise SpecError(f"the report's {fault['loc'] or 'body'}: {fault['msg']}") from None
    service.monitor.hear(id, stream, report)
