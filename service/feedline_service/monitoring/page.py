"""The status page and the sign-in form: one response each, which may load nothing else."""

import base64
import hashlib
import html
from functools import cache
from importlib.resources import files
from string import Template

from starlette.responses import HTMLResponse

_SCRIPTS = ("elements.js", "graph.js", "sample.js", "status.js")


def status_page(key: str = "") -> HTMLResponse:
    """`key` is for a browser that has just signed in."""
    return _response("status.html", 200, script=_script(), key=key)


def sign_in_form(refusal: str = "") -> HTMLResponse:
    response = _response("sign-in.html", 401, refusal=html.escape(refusal))
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _response(name: str, status: int, **parts: str) -> HTMLResponse:
    headers = {
        "Content-Security-Policy": _policy(),
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }
    page = Template(_static(name)).substitute(parts, style=_static("style.css"))
    return HTMLResponse(page, status, headers)


@cache
def _policy() -> str:
    """Allows just our own script and style, and makes the browser refuse text as markup."""
    return (
        f"default-src 'none'; script-src {_hash(_script())}; "
        f"style-src {_hash(_static('style.css'))}; img-src data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    )


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _script() -> str:
    return "\n".join(map(_static, _SCRIPTS))


@cache
def _static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text("utf-8")
