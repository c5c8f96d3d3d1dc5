"""A pipeline's plan, and what a brief run of it shows."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from feedline.api.explaining import MOST_ANALYZE_SECONDS, Format
from feedline_service.routes.common import Served, json_response
from feedline_service.streaming import on_thread

router = APIRouter()


@router.get("/pipelines/{pipeline}/explain")
async def explain(
    pipeline: str,
    service: Served,
    format: Format = "text",
    analyze: Annotated[float, Query(ge=0, le=MOST_ANALYZE_SECONDS)] = 0,
) -> Response:
    """The plan before and after optimizing. `analyze` runs it for that many seconds."""
    found = await on_thread(service.registry.find, pipeline)
    return json_response({"explain": await on_thread(found.dataset.explain, format, analyze)})
