"""The API description, with the spec's JSON Schema among its components."""

import json
from functools import cache
from typing import Any

from fastapi import FastAPI

from feedline.graph.schema import spec_schema
from feedline_wire.framing import MEDIA_TYPE

_EXAMPLE = {"steps": [{"op": "range", "stop": 100}, {"op": "batch", "batch_size": 8}]}
_SPEC = {"schema": {"$ref": "#/components/schemas/Spec"}}
_CONTENT = {"application/json": _SPEC | {"example": _EXAMPLE}, MEDIA_TYPE: _SPEC}
SPEC_BODY = {"requestBody": {"required": True, "content": _CONTENT}}
_REFUSAL = {
    "type": "object",
    "properties": {"error": {"type": "string"}, "detail": {"type": "string"}},
    "required": ["error", "detail"],
}
_REFUSED = {
    status: {
        "description": meaning,
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}},
    }
    for status, meaning in [
        ("4XX", "Refused. With 429 a limit is reached for now, and Retry-After says how long."),
        ("503", "The server is shutting down, or its catalog is away. See Retry-After."),
        ("5XX", "The catalog has failed. With 507 its disk is full."),
    ]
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
        components["schemas"]["Refusal"] = _REFUSAL
        for name in ("HTTPValidationError", "ValidationError"):  # FastAPI's own, never sent
            components["schemas"].pop(name, None)
        for path in description["paths"].values():
            for operation in path.values():
                operation["responses"].pop("422", None)
                operation["responses"] |= _REFUSED
        description["security"] = [{"token": []}]
        return description

    app.openapi = describe  # type: ignore[method-assign]
