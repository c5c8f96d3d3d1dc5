"""Registering, describing and removing pipelines."""

from typing import Any

from fastapi import APIRouter, Request, Response

from feedline_service import bodies
from feedline_service.openapi import SPEC_BODY
from feedline_service.routes.common import AS_REQUEST, Served, errand, json_response
from feedline_service.sending.streaming import on_thread

router = APIRouter()


_KNOWN: Any = {200: {"description": "The pipeline was there already."}}


@router.post(
    "/pipelines",
    status_code=201,
    responses=_KNOWN,
    openapi_extra=SPEC_BODY,
    dependencies=AS_REQUEST,
)
async def register(request: Request, service: Served) -> Response:
    """Registers a spec, as JSON or msgpack."""
    async with bodies.spec_body(request, service.settings, service.uploads) as body:
        description, new = await errand(request, service.registry.register, body)
    return json_response(description, 201 if new else 200)


@router.get("/pipelines")
async def list_pipelines(service: Served) -> Response:
    return await on_thread(lambda: json_response(service.registry.catalog.describe()))


@router.get("/pipelines/{pipeline}")
async def describe(pipeline: str, service: Served) -> Response:
    return json_response((await on_thread(service.registry.catalog.describe, pipeline))[0])


@router.delete("/pipelines/{pipeline}", status_code=204)
async def delete(pipeline: str, service: Served) -> None:
    """Removes a pipeline. Given one of its several names, it removes that name alone."""
    if id := await on_thread(service.registry.remove, pipeline):
        service.monitor.forget(id)
