"""The `feedline` command. Each command loads only the libraries that it needs."""

import json
import logging
import signal
import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer
from rich.console import Console
from rich.pretty import Pretty

from feedline_client import Client
from feedline_client.tokens import DEFAULT_PORT, find_token
from feedline_wire import FeedlineError

if TYPE_CHECKING:
    import feedline as fl
    from feedline_service.settings import Settings

app = typer.Typer(
    help="Input pipelines for ML training, as a service.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _setting(name: str, text: str) -> Any:
    """A flag whose variable is read by `Settings`."""
    return typer.Option(help=f"{text} Or set FEEDLINE_{name}.", show_default=False)


Data = Annotated[
    list[str] | None,
    _setting("DATA", "A folder or URL prefix to read under; repeatable. Default: this folder."),
]
Functions = Annotated[
    list[str] | None, _setting("FUNCTIONS", "A module whose functions specs may name; repeatable.")
]
State = Annotated[Path | None, _setting("STATE", "The folder of the catalog and the token.")]
Url = Annotated[str, typer.Option(envvar="FEEDLINE_URL", help="The server.")]
Target = Annotated[str, typer.Argument(help="A spec file, or a registered name or id.")]
_DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"


@app.command()
def serve(
    host: Annotated[str | None, _setting("HOST", "Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, _setting("PORT", "Default: 8470; 0 takes a free one.")] = None,
    data: Data = None,
    state: State = None,
    functions: Functions = None,
    database: Annotated[
        list[str] | None, _setting("DATABASE", "NAME=URL, for from_sql; repeatable.")
    ] = None,
    memory_budget: Annotated[
        str | None, _setting("MEMORY_BUDGET", "What all runs may hold, such as 4GiB.")
    ] = None,
    idle_timeout: Annotated[
        float | None,
        _setting("IDLE_TIMEOUT", "Seconds until a reader that takes nothing is cut. Default: 600."),
    ] = None,
) -> None:
    """Run a server."""
    from feedline_service.server import listening

    settings = _settings(
        host=host,
        port=port,
        data=data,
        state=state,
        functions=functions,
        database=database,
        memory_budget=memory_budget,
        idle_timeout=idle_timeout,
    )
    with suppress(KeyboardInterrupt), listening(settings) as server:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        # A request hops between threads, and each hop waits this long for one that is computing.
        sys.setswitchinterval(0.0005)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f"Feedline is serving at {server.url}", flush=True)
        server.run()


@app.command()
def token(state: State = None) -> None:
    """Print the token of your server."""
    found = None if state else find_token(DEFAULT_PORT)
    if not found:
        from feedline_service.auth import server_token

        found = server_token(_settings(state=state))
    print(found)


@app.command()
def register(
    spec: Annotated[Path, typer.Argument(help="A spec file, or - for standard input.")],
    name: Annotated[
        str | None, typer.Option(envvar="FEEDLINE_NAME", help="Instead of the spec's own name.")
    ] = None,
    url: Url = _DEFAULT_URL,
) -> None:
    """Register a pipeline, and print its description as JSON."""
    description = Client(url).register(_read_spec(spec), name)
    del description["explain"]
    print(json.dumps(description, indent=2))


@app.command()
def explain(
    target: Target, url: Url = _DEFAULT_URL, data: Data = None, functions: Functions = None
) -> None:
    """Show a pipeline's plan before and after optimizing, and the rules that fired."""
    dataset = _local_dataset(target, data, functions)
    print(Client(url).describe(target)["explain"] if dataset is None else dataset.explain())


@app.command()
def peek(
    target: Target,
    count: Annotated[int, typer.Option("--count", "-n", envvar="FEEDLINE_COUNT", min=0)] = 3,
    url: Url = _DEFAULT_URL,
    data: Data = None,
    functions: Functions = None,
) -> None:
    """Show a pipeline's element spec and first elements."""
    from feedline.elements.spec import as_spec

    dataset = _local_dataset(target, data, functions)
    if dataset is None:
        client = Client(url)
        element_spec = as_spec(client.describe(target)["element_spec"])
        elements: Any = client.stream(target)
    else:
        element_spec, elements = dataset.element_spec, dataset
    console = Console()
    console.print(Pretty(element_spec))
    with np.printoptions(threshold=64):
        for element in islice(elements, count):
            console.print(Pretty(element, max_string=200))


@app.command()
def demo() -> None:
    """Start a server, and train a small model from it in two processes."""
    from feedline_service.demo import run_demo

    run_demo()


def _settings(**given: Any) -> "Settings":
    from feedline_service.settings import Settings

    settings = Settings.load(**given)
    if settings.functions:
        sys.path.append(str(Path.cwd()))
    return settings


def _read_spec(path: Path) -> dict[str, Any]:
    from feedline_service.bodies import parse_body

    return parse_body(sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes(), str(path))


def _local_dataset(
    target: str, data: list[str] | None, functions: list[str] | None
) -> "fl.Dataset | None":
    """The pipeline of a spec file, confined as a server would, or None for a name or id."""
    path = Path(target)
    if not (path.is_file() or target == "-" or "/" in target or path.suffix == ".json"):
        return None
    import feedline as fl
    from feedline.graph.scope import Scope

    spec, settings = _read_spec(path), _settings(data=data, functions=functions)
    with Scope(settings.data, settings.functions).active():
        return fl.Dataset.from_spec(spec)


def main() -> None:
    try:
        app(prog_name="feedline")
    except (FeedlineError, OSError) as error:
        sys.exit(f"error: {error}")
