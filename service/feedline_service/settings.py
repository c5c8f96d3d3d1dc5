"""A server's settings: from arguments, else `FEEDLINE_*` variables, else the defaults."""

import os
import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ByteSize, Field, FilePath, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from feedline.graph.scope import parse_databases
from feedline.sources.remote import urls
from feedline_client.tokens import DEFAULT_PORT
from feedline_service.flags import named, setting
from feedline_service.limits import Limits
from feedline_wire import AccessError, SpecError
from feedline_wire.folders import default_state

# The colons of a URL's scheme, address and port do not separate.
_LISTED = re.compile(
    rf"(?:{'|'.join(urls.SCHEMES)})://(?:\[.*?\])?[^/{os.pathsep}]*(?::\d+)?[^{os.pathsep}]*"
    rf"|[^{os.pathsep}]+"
)


def _data_place(place: Path | str) -> Path | str:
    if urls.is_url(place):
        try:
            return urls.as_prefix(str(place))
        except AccessError as error:
            raise ValueError(str(error)) from None
    folder = Path(place).expanduser().resolve()
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    return folder


class Settings(Limits, BaseSettings):
    """Each field is an argument of `serve` and a variable, and each `setting` is also a flag and a
    row of the manual. Tokens have no flag, as other users can read a command line. The value of a
    field with `repr=False` stays out of errors.
    """

    model_config = SettingsConfigDict(
        env_prefix="FEEDLINE_", env_ignore_empty=True, enable_decoding=False, frozen=True
    )

    host: str = setting("127.0.0.1", "HOST", "The address to listen on")
    port: int = setting(
        DEFAULT_PORT,
        "PORT",
        "`0` takes a free port. The first line of output ends with the URL",
        ge=0,
        le=65535,
    )
    data: tuple[Path | str, ...] = setting(
        (),
        "DIR",
        "A folder or URL prefix that pipelines may read. It repeats; a relative path in a spec is "
        "under the first. In the variable, separate them as in `PATH`",
        shown="the working directory",
    )
    state: Path = setting(
        default_state,
        "DIR",
        "Holds the catalog, the token, indexes and snapshots",
        shown="`~/.local/state/feedline` on Linux",
    )
    functions: tuple[str, ...] = setting(
        (),
        "MODULE",
        "A module whose functions specs may name, from `PYTHONPATH` or the working directory. It "
        "repeats; in the variable, use commas",
    )
    database: dict[str, str] = setting(
        {}, "NAME=URL", "A database that `from_sql` may read by that name. It repeats", repr=False
    )
    catalog: SecretStr | None = setting(
        None, "URL", "A PostgreSQL database, for a catalog that replicas share", repr=False
    )
    ray: str | None = setting(None, "ADDRESS", "A Ray cluster that runs the costly steps")
    token: SecretStr | None = Field(None, title="text", repr=False)
    read_token: SecretStr | None = Field(None, title="text", repr=False)
    tls_cert: FilePath | None = setting(
        None, "FILE", "A PEM certificate chain. With it, both transports take TLS alone"
    )
    tls_key: FilePath | None = setting(
        None, "FILE", "Its private key, without a passphrase", shown="in the certificate's file"
    )
    memory_budget: ByteSize | None = setting(
        None,
        "SIZE",
        "What all runs together may hold, such as `4GiB`",
        shown="half the machine's or container's memory",
        gt=0,
    )
    cpu_budget: int | None = setting(
        None,
        "CORES",
        "How many threads and workers compute at once",
        shown="the machine's or container's cores",
        gt=0,
    )
    idle_timeout: float = setting(
        600,
        "SECONDS",
        "A reader that takes nothing for this long is cut, and its run freed. Feedline's clients "
        "reconnect by themselves",
        gt=0,
    )
    drain_timeout: float = setting(
        20, "SECONDS", "How long requests in flight may take after SIGTERM", ge=0
    )
    log_level: Literal["debug", "info", "warning", "error"] = setting(
        "info", "LEVEL", "The least that is logged. `warning` leaves out streams that go well"
    )

    @classmethod
    def load(cls, **given: Any) -> Self:
        """Settings in which an argument that is None counts as not given."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            if name not in cls.model_fields:
                raise SpecError(
                    f"there is no setting {name!r}; see `feedline serve --help`"
                ) from None
            if not (field := cls.model_fields[name]).repr:
                raise SpecError(f"{named(name)} takes {field.title}") from None
            raise SpecError(
                f"{named(name)} cannot be "
                f"{fault['input']!r}: {fault['msg'].removeprefix('Value error, ')}"
            ) from None

    @field_validator("data", mode="before")
    @classmethod
    def _split_folders(cls, value: Any) -> Any:
        if isinstance(value, str):
            return [value] if Path(value).is_dir() else _LISTED.findall(value)
        return [value] if isinstance(value, os.PathLike) else value

    @field_validator("data")
    @classmethod
    def _find_folders(cls, places: tuple[Path | str, ...]) -> tuple[Path | str, ...]:
        return tuple(map(_data_place, places or [Path()]))

    @field_validator("state")
    @classmethod
    def _find_state(cls, folder: Path) -> Path:
        return folder.expanduser().resolve()

    @field_validator("database", mode="before")
    @classmethod
    def _name_databases(cls, value: Any) -> Any:
        return parse_databases(value) if isinstance(value, str | list) else value

    @field_validator("functions", mode="before")
    @classmethod
    def _split_modules(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value
