"""A server's settings: from arguments, else `FEEDLINE_*` variables, else the defaults."""

import os
import re
from pathlib import Path
from typing import Any, Self

from pydantic import ByteSize, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from feedline.graph.scope import parse_databases
from feedline.sources.remote import urls
from feedline_client.tokens import DEFAULT_PORT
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


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FEEDLINE_", env_ignore_empty=True, enable_decoding=False, frozen=True
    )

    host: str = "127.0.0.1"
    port: int = Field(DEFAULT_PORT, ge=0, le=65535)
    data: tuple[Path | str, ...] = ()
    """Folders, and URL prefixes as text."""
    state: Path = Field(default_factory=default_state)
    functions: tuple[str, ...] = ()
    database: dict[str, str] = Field({}, repr=False)
    token: SecretStr | None = None
    memory_budget: ByteSize | None = Field(None, gt=0)
    idle_timeout: float = Field(600.0, gt=0)

    @classmethod
    def load(cls, **given: Any) -> Self:
        """Settings in which an argument that is None counts as not given."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            if name == "database":  # its value may hold a password
                raise SpecError("--database (FEEDLINE_DATABASE) takes NAME=URL") from None
            raise SpecError(
                f"--{name.replace('_', '-')} (FEEDLINE_{name.upper()}) cannot be "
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
