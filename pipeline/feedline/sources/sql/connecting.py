"""Reaching a database by a URL whose password must stay out of every message."""

from typing import Any

from feedline.loading import lazy, load

sqlalchemy = lazy("sqlalchemy")

POSTGRESQL_FORM = "postgresql://USER:PASSWORD@HOST/NAME, with any @ in the password written as %40"
_OPTIONS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
    "client_encoding": "utf8",
}


def parse_url(text: str) -> Any:
    """SQLAlchemy's URL. A malformed one has the backend `malformed`."""
    try:
        url = sqlalchemy.make_url(text)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    # With an @ left over, the rest of a password would be shown as the host or the name.
    if url is None or (url.password and "@" in text.partition("@")[2].partition("?")[0]):
        return sqlalchemy.make_url("malformed://")
    return url


def is_postgresql(url: Any) -> bool:
    return url.get_backend_name() in ("postgresql", "postgres")


def postgresql_engine(url: Any, **pooling: Any) -> Any:
    """An engine whose connections notice within a minute that the server has vanished."""
    load("psycopg", "postgresql")
    return sqlalchemy.create_engine(
        url.set(drivername="postgresql+psycopg"),
        connect_args={key: value for key, value in _OPTIONS.items() if key not in url.query},
        **pooling,
    )


def failure_text(url: Any, error: Exception) -> str:
    """The database's complaint, on one line and without the password."""
    text = str(getattr(error, "orig", error)).partition("\nLINE")[0]
    for secret in (url.password, *url.normalized_query.get("password", ())):
        text = text.replace(secret, "***") if secret else text
    return " ".join(text.split())[:400]
