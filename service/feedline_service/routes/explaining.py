"""A pipeline's plan, and what a brief run of it shows."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from feedline.api.explaining import MOST_ANALYZE_SECONDS, Format
from feedline_service.routes.common import AS_STREAM, Served, errand, json_response

router = APIRouter(dependencies=AS_STREAM)


@router.get("/pipelines/{pipeline}/explain")
async def explain(
    pipeline: str,
    request: Request,
    service: Served,
    format: Format = "text",
    analyze: Annotated[float, Query(ge=0, le=MOST_ANALYZE_SECONDS)] = 0,
) -> Response:
    """The plan before and after optimizing. `analyze` runs it for that many seconds."""
    found = await errand(request, service.registry.find, pipeline)
    return json_response({"explain": await errand(request, found.dataset.explain, format, analyze)})
