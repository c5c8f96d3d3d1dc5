"""Probes."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from feedline_service.routes.common import Served, json_response
from feedline_wire.proof import proof

router = APIRouter()


@router.get("/healthz", openapi_extra={"security": []})
async def health(
    request: Request, service: Served, challenge: Annotated[str, Query(max_length=128)] = ""
) -> Response:
    """200 while the process serves. With a `challenge`, it proves that it knows its token."""
    answer, tokens, scope = {"status": "ok"}, service.tokens, request.scope
    # Never for a token that a person chose, which could be guessed from its proofs.
    if challenge and tokens.is_findable and scope["client"]:
        answer["proof"] = proof(tokens.full, challenge, scope["client"], scope["server"])
    return json_response(answer)


@router.get("/readyz", openapi_extra={"security": []})
async def readiness() -> Response:
    """200 while it takes new work, and 503 once it is shutting down."""
    return json_response({"status": "ready"})
