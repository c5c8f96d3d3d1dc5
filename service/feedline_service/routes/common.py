"""What the routers share."""

import json
from typing import Annotated, Any

from fastapi import Depends, Response
from starlette.requests import HTTPConnection

from feedline_service.service import Service
from feedline_service.streaming import MessageResponse

MESSAGES: dict[str, Any] = {"response_class": MessageResponse, "status_code": 200}


async def _service(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]


def json_response(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(value), status, media_type="application/json")
