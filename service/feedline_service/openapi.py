"""The API description, with the spec's JSON Schema among its components."""

import json
from functools import cache
from typing import Any

from fastapi import FastAPI

from feedline.graph.schema import spec_schema
from feedline_wire.framing import MEDIA_TYPE

_SPEC = {"schema": {"$ref": "#/components/schemas/Spec"}}
SPEC_BODY = {
    "requestBody": {"required": True, "content": {"application/json": _SPEC, MEDIA_TYPE: _SPEC}}
}


def describe_api(app: FastAPI) -> None:
    describe_routes = app.openapi

    @cache
    def describe() -> dict[str, Any]:
        description = describe_routes()
        spec = json.loads(json.dumps(spec_schema()).replace('"#/$defs/', '"#/components/schemas/'))
        components = description.setdefault("components", {})
        components.setdefault("schemas", {}).update(spec.pop("$defs"), Spec=spec)
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"token": []}]
        return description

    app.openapi = describe  # type: ignore[method-assign]
