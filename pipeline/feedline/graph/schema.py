"""The JSON Schema of a spec, derived from the operators' declarations."""

from dataclasses import MISSING, Field
from typing import Any

from feedline.graph.codec import SPEC_VERSION
from feedline.graph.node import OPERATORS, Node
from feedline.graph.options import OPTIONS

_FUNCTION = {
    "description": "The text of a lambda, or a function from a module that the server allows.",
    "anyOf": [
        {"type": "string"},
        {
            "type": "object",
            "properties": {"call": {"type": "string"}, "kwargs": {"type": "object"}},
            "required": ["call"],
        },
        {
            "type": "object",
            "properties": {"lambda": {"type": "string"}, "constants": {"type": "object"}},
            "required": ["lambda"],
        },
    ],
}


def spec_schema() -> dict[str, Any]:
    steps = {"type": "array", "items": {"$ref": "#/$defs/step"}, "minItems": 1}
    return {
        "title": "Spec",
        **_object(
            {
                "version": {"const": SPEC_VERSION},
                "name": {"type": ["string", "null"]},
                "steps": steps,
                "options": _object({key: _property(field) for key, field in OPTIONS.items()}, []),
            },
            ["steps"],
        ),
        "$defs": {
            "step": {"oneOf": [{"$ref": f"#/$defs/{op}"} for op in sorted(OPERATORS)]},
            "dataset": _object({"steps": steps}, ["steps"]),
            "function": _FUNCTION,
            **{op: _step(kind) for op, kind in sorted(OPERATORS.items())},
        },
    }


def _step(kind: type[Node]) -> dict[str, Any]:
    declared = kind.declared()
    properties = {"op": {"const": kind.op}} | {key: _property(f) for key, f in declared.items()}
    required = ["op", *(key for key, field in declared.items() if field.default is MISSING)]
    description = (kind.__doc__ or "").partition("\n")[0]
    return {"title": kind.op, "description": description, **_object(properties, required)}


def _property(field: Field[Any]) -> dict[str, Any]:
    schema: dict[str, Any] = field.metadata["schema"]
    if field.default is None:
        return {"anyOf": [schema, {"type": "null"}]}
    return schema if field.default is MISSING else {**schema, "default": field.default}


def _object(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }
