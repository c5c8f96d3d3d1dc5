"""Statistics, metrics and the status page."""

import socket
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from pydantic import ValidationError

from feedline.runtime.budget import BUDGET
from feedline_service import bodies
from feedline_service.monitoring import metrics, page, statistics
from feedline_service.monitoring.readers import Report
from feedline_service.monitoring.watches import Readings
from feedline_service.routes.common import Served, errand, json_response
from feedline_service.sending.streaming import on_thread
from feedline_service.service import Service
from feedline_wire import SpecError, TransportError

router = APIRouter()


@router.get("/", response_class=HTMLResponse)
async def status_page() -> Response:
    """The status page. A browser signs in with the link that `feedline serve` prints."""
    return page.status_page()


@router.get("/metrics", response_class=PlainTextResponse)
async def prometheus_metrics(service: Served) -> Response:
    """This replica's metrics, in Prometheus's text format."""
    text = await on_thread(metrics.exposition, *await _all_readings(service), service.streams.taken)
    return Response(text, media_type=metrics.MEDIA_TYPE)


@router.get("/stats")
async def overview(request: Request, service: Served) -> Response:
    """This replica's memory, and the rate and the verdict of each pipeline."""
    descriptions, readings = await _all_readings(service)

    def answer() -> Response:
        memory = {use: getattr(BUDGET, use) for use in ("limit", "held", "queued", "cached")}
        pipelines = [
            statistics.summary(each, readings.get(each["id"], Readings())) for each in descriptions
        ]
        server = {"replica": _replica(request), "release": metrics.release(), "memory": memory}
        return json_response(server | {"pipelines": pipelines})

    return await on_thread(answer)


@router.get("/pipelines/{pipeline}/stats")
async def stats(pipeline: str, request: Request, service: Served) -> Response:
    """What limits a pipeline on this replica, in words, and the figures of stages and readers."""
    (description,) = await on_thread(service.registry.catalog.describe, pipeline)
    id = description["id"]
    readings = service.monitor.readings([id]).get(id, Readings())
    plan = readings.plan or (await errand(request, service.registry.find, id)).dataset.plan

    def answer() -> Response:
        figures = statistics.summary(description, readings) | statistics.details(plan, readings)
        return json_response({"replica": _replica(request)} | figures)

    return await on_thread(answer)


@router.post("/pipelines/{id}/readers/{stream}/report")
async def report(id: str, stream: str, request: Request, service: Served) -> Response:
    """Takes a client's account of its trainer's waits, and says when to report again."""
    try:
        report = Report.model_validate_json(await bodies.read_body(request))
    except ValidationError as error:
        fault = error.errors()[0]
        what = f"`{fault['loc'][0]}` of the report" if fault["loc"] else "the report"
        raise SpecError(f"{what}: {fault['msg']}") from None
    interval = service.monitor.hear(id, stream, report, service.streams.taken)
    return json_response({"interval": interval})


async def _all_readings(service: Service) -> tuple[list[dict[str, Any]], dict[str, Readings]]:
    monitor, watched = service.monitor, set(service.monitor.watches)
    with suppress(TransportError):  # streams outlast the database's absence, so their figures do
        monitor.descriptions = await on_thread(service.registry.catalog.describe)
        for id in watched - {each["id"] for each in monitor.descriptions}:
            monitor.forget(id)  # deleted through another replica
    return monitor.descriptions, monitor.readings([each["id"] for each in monitor.descriptions])


def _replica(request: Request) -> str:
    return f"{socket.gethostname()}:{request.scope['server'][1]}"
