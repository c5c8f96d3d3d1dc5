"""The API description, with the spec's JSON Schema among its components."""

import json
from functools import cache
from typing import Any

from fastapi import FastAPI
from fastapi.responses import HTMLResponse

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

# Pinned by hash, as the page shares its origin with the status page and is given tokens.
_SWAGGER = "https://cdn.jsdelivr.net/npm/swagger-ui-dist@5.36.0"
_DOCS_PAGE = f"""<!doctype html><meta charset="utf-8"><title>Feedline's API</title>
<link rel="stylesheet" href="{_SWAGGER}/swagger-ui.css" crossorigin
 integrity="sha384-z/AtSaOHGn5MJ5auAHXUypohywlIWLBZo1jeGmhdpVIbCnFhxAH92cwdV41oyINc">
<div id="api"></div>
<script src="{_SWAGGER}/swagger-ui-bundle.js" crossorigin
 integrity="sha384-fUpRgC19yPykTqzdrUbdAg8NTiu16NEKf9U12J+IJWCg8/1mEI8f2+PEIz60Wyd+"></script>
<script>SwaggerUIBundle({{url: "openapi.json", dom_id: "#api", validatorUrl: null}})</script>
"""


def describe_api(app: FastAPI) -> None:
    app.add_route("/docs", lambda _: HTMLResponse(_DOCS_PAGE), include_in_schema=False)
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
