"""The patterns and prefixes that recur in pipelines."""

from dataclasses import fields
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from feedline.analyzer.report import Question, analyze
from feedline_service import bodies
from feedline_service.openapi import SPEC_BODY
from feedline_service.pipelines.analysis import analyze_registered, subject_of
from feedline_service.routes.common import AS_REQUEST, Served, errand, json_response, only_keys

router = APIRouter(dependencies=AS_REQUEST)

Asked = Annotated[Question, Depends()]
_ASKED = [field.name for field in fields(Question)]


@router.get("/analyze", dependencies=[only_keys(*_ASKED, "pipeline")])
async def analyze_pipelines(
    question: Asked,
    request: Request,
    service: Served,
    pipeline: Annotated[list[str] | None, Query()] = None,
) -> Response:
    """The subgraphs of `size` nodes and the shared prefixes, in the given pipelines or all."""

    def answer() -> Response:
        return json_response(analyze_registered(service.registry, pipeline or [], question))

    async with service.analyzing:
        return await errand(request, answer)


@router.post("/analyze", openapi_extra=SPEC_BODY, dependencies=[only_keys(*_ASKED)])
async def analyze_spec(question: Asked, request: Request, service: Served) -> Response:
    """The same for one spec, which is checked but not registered."""

    def answer(body: bytearray) -> Response:
        dataset = service.registry.build(bodies.parse_spec(body, service.settings), {})
        return json_response(analyze([subject_of("spec", dataset)], question))

    async with (
        bodies.spec_body(request, service.settings, service.uploads) as body,
        service.analyzing,
    ):
        return await errand(request, answer, body)
