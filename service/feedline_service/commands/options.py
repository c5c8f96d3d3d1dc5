"""The flags that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer


def setting(name: str, text: str) -> Any:
    """A flag whose variable is read by `Settings`."""
    return typer.Option(help=f"{text} Or set FEEDLINE_{name}.", show_default=False)


Data = Annotated[
    list[str] | None,
    setting("DATA", "A folder or URL prefix to read under; repeatable. Default: this folder."),
]
Functions = Annotated[
    list[str] | None, setting("FUNCTIONS", "A module whose functions specs may name; repeatable.")
]
State = Annotated[Path | None, setting("STATE", "The folder of the catalog, token and snapshots.")]
Url = Annotated[str, typer.Option(envvar="FEEDLINE_URL", help="The server.")]
Target = Annotated[str, typer.Argument(help="A spec file, or a registered name or id.")]
