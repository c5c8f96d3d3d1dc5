"""A pipeline's plan, and what a brief run of it shows."""

import re
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from feedline.api.explaining import MOST_ANALYZE_SECONDS, Format
from feedline_service.routes.common import AS_REQUEST, Served, errand, json_response, only_keys
from feedline_wire.hiding import hidden

router = APIRouter(dependencies=AS_REQUEST)


@router.get("/pipelines/{pipeline}/explain", dependencies=[only_keys("format", "analyze")])
async def explain(
    pipeline: str,
    request: Request,
    service: Served,
    format: Format = "text",
    analyze: Annotated[float, Query(ge=0, le=MOST_ANALYZE_SECONDS)] = 0,
) -> Response:
    """The plan before and after optimizing. `analyze` runs it for that many seconds."""
    found = await errand(request, service.registry.find, pipeline)
    text = await errand(request, found.dataset.explain, format, analyze)
    if format == "mermaid":
        text = re.sub(r'[^\s"<>]+', _hidden_in_mermaid, text)
    return json_response({"explain": text})


def _hidden_in_mermaid(word: re.Match[str]) -> str:
    """A label spells `:`, `?` and `&` as codes, behind which no URL would be found."""
    plain = re.sub(r"#(\d+);", lambda code: chr(int(code[1])), word[0])
    if (shown := hidden(plain)) == plain:
        return word[0]
    return re.sub(r"[^a-zA-Z0-9(),.=/+-]", lambda mark: f"#{ord(mark[0])};", shown)
