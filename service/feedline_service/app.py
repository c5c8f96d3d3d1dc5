"""The application: its routers, behind the token check."""

from fastapi import FastAPI

from feedline_service.admission.auth import RequireToken
from feedline_service.admission.draining import RefuseWhileDraining
from feedline_service.monitoring.signin import Sessions, SignIn
from feedline_service.openapi import describe_api
from feedline_service.refusals import add_refusals
from feedline_service.routes import (
    analyzing,
    elements,
    explaining,
    health,
    monitoring,
    pipelines,
    streams,
)
from feedline_service.service import Service


def create_app(service: Service, sessions: Sessions) -> FastAPI:
    app = FastAPI(title="Feedline", docs_url=None, redoc_url=None)
    app.state.service = service
    app.add_middleware(RequireToken, tokens=service.tokens)
    app.add_middleware(SignIn, sessions=sessions)
    app.add_middleware(RefuseWhileDraining, drain=service.drain)
    add_refusals(app)
    for routes in (health, pipelines, streams, elements, explaining, monitoring, analyzing):
        # `include_router` would build each route again at its first request, on the event loop and
        # under `catch_warnings`, which is not safe beside other threads.
        app.router.routes += routes.router.routes
    describe_api(app)
    return app
