"""`feedline snapshots`. It works on the state folder itself, with or without a server running."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from feedline_service.commands.options import State
from feedline_service.commands.terminal import say
from feedline_wire import SpecError
from feedline_wire.folders import default_state

if TYPE_CHECKING:
    from feedline.sources.snapshots.store import Store

app = typer.Typer(help="List and delete what snapshot steps have written.", no_args_is_help=True)

_ROW = "{:32}  {:>13}  {:>9}  {:16}  {}"


@app.command("list")
def list_snapshots(state: State = None) -> None:
    """List the snapshots, oldest first."""
    store = _store(state)
    if not (entries := store.entries()):
        say(f"No snapshots in {store.folder}")
        return
    say(_ROW.format("KEY", "ELEMENTS", "SIZE", "WRITTEN", "STEPS"))
    for key, nbytes, modified, manifest in entries:
        written = f"{datetime.fromtimestamp(modified):%Y-%m-%d %H:%M}"
        count = f"{manifest.slots:,}" if manifest else "?"
        steps = ", ".join(manifest.steps) if manifest else "damaged, or of another release"
        say(_ROW.format(key, count, decimal(nbytes), written, steps))


@app.command()
def delete(
    keys: Annotated[
        list[str] | None, typer.Argument(help="Keys, or enough of the start of each.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Delete every snapshot.")] = False,
    state: State = None,
) -> None:
    """Delete snapshots. A pipeline that needs one again writes it again."""
    if everything == bool(keys):
        raise SpecError("give either the keys that `feedline snapshots list` shows, or --all")
    store = _store(state)
    for key in dict.fromkeys(map(store.find, keys)) if keys else store.all_keys():
        store.delete(key)
        say(f"Deleted {key}")


def _store(state: Path | None) -> "Store":
    from feedline.sources.snapshots.store import Store

    return Store(state.expanduser() if state else default_state())
