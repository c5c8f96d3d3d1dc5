"""What the runs are doing."""

from fastapi import APIRouter, Response

from feedline_service.routes.common import Served, json_response
from feedline_service.streaming import on_thread

router = APIRouter()


@router.get("/pipelines/{pipeline}/stats")
async def stats(pipeline: str, service: Served) -> Response:
    """The per-stage counters of the current and the latest runs."""
    id = await on_thread(service.registry.catalog.resolve, pipeline)
    return json_response({"id": id, "runs": service.log.runs(id)})
