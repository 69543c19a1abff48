"""The OpenAPI document, made from the routes' declarations."""

import inspect
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from overlay.web.route import Problem, Role, Route

WHO = {
    Role.ANYONE: "Needs no token.",
    Role.USER: "For users and admins.",
    Role.ADMIN: "For admins.",
    Role.LOCAL: "Only on the Unix socket.",
}
ANYWHERE = {
    400: "A parameter or the body is wrong.",
    403: "The caller may not do this.",
    429: "Too many requests. See Retry-After.",
    503: "The daemon stands by or has only just started, or it cannot use its state.",
}
WITH_BODY = {408: "The body came too slowly.", 413: "The body is too large."}


def document(routes: Sequence[Route]) -> dict[str, Any]:
    kinds = list({kind: None for r in routes for kind in (Problem, r.body, r.reply, *_types(r)) if kind is not None})
    made, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(kinds, made, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Overlay", "version": version("overlay"), "description": "Times are Unix times in seconds."},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}},
        },
    }


def _fields(route: Route) -> tuple[msgspec.structs.FieldInfo, ...]:
    return msgspec.structs.fields(route.asked) if route.asked else ()


def _types(route: Route) -> Iterator[Any]:
    return (field.type for field in _fields(route))


def _operation(route: Route, schemas: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    summary, _, rest = (inspect.getdoc(route.handler) or "").partition("\n\n")
    refusals = ANYWHERE | (WITH_BODY if route.body else {}) | route.refusals
    refusals |= {401: "No token, or one that is not valid."} if route.role else {}
    refusals = ({404: "There is no such thing."} if "{" in route.path else {}) | refusals
    problem = {"application/json": {"schema": schemas[Problem]}}
    operation = {
        "operationId": route.handler.__name__,
        "summary": summary,
        "description": f"{rest} {WHO[route.role]}".strip(),
        "security": [{"token": []}] if route.role else [],
        "parameters": [_parameter(route, field, schemas[field.type]) for field in _fields(route)],
        "responses": {
            "200": {"description": "Done.", "content": {route.media: {"schema": schemas.get(route.reply, {})}}},
            **{str(status): {"description": refusals[status], "content": problem} for status in sorted(refusals)},
        },
    }
    if route.body:
        operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": schemas[route.body]}}}
    return operation


def _parameter(route: Route, field: msgspec.structs.FieldInfo, schema: dict[str, Any]) -> dict[str, Any]:
    # A query cannot say null: it leaves the parameter out.
    given = [choice for choice in schema.get("anyOf", ()) if choice != {"type": "null"}]
    default = {} if field.default in (None, msgspec.NODEFAULT) else {"default": field.default}
    return {
        "name": field.encode_name,
        "in": "path" if f"{{{field.encode_name}}}" in route.path else "query",
        "required": field.required,
        "schema": (given[0] if len(given) == 1 else schema) | default,
    }
