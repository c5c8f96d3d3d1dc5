"""Probes."""

from fastapi import APIRouter, Response

from feedline_service.routes.common import json_response

router = APIRouter()


@router.get("/healthz", openapi_extra={"security": []})
async def health() -> Response:
    return json_response({"status": "ok"})
