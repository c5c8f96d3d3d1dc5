"""The `feedline` command. Each command loads only the libraries that it needs."""

import json
import sys
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from feedline_client import Client
from feedline_client.tokens import DEFAULT_PORT, find_token, given_token
from feedline_service.commands import analyzing, snapshots
from feedline_service.commands.options import Data, Functions, State, Target, Url
from feedline_service.commands.terminal import printable, say
from feedline_wire import FeedlineError, SpecError

if TYPE_CHECKING:
    import feedline as fl
    from feedline_service.settings import Settings

app = typer.Typer(
    help="Input pipelines for ML training, as a service.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(snapshots.app, name="snapshots")

_DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"


# It reads its own flags, so that the other commands need not load the settings.
@app.command(
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def serve(context: typer.Context) -> None:
    """Run a server."""
    from feedline_service.commands import serving

    serving.serve(context.args, _settings)


@app.command()
def token(
    state: State = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="The one for trainers and Prometheus.")
    ] = False,
) -> None:
    """Print the token of your server."""
    found = given_token() or (None if state else find_token(DEFAULT_PORT))
    if read_only or not found:
        from feedline_service.admission.auth import Tokens

        tokens = Tokens.of(_settings(state=state, token=found))
        found = tokens.read_only if read_only else tokens.full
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
    print(json.dumps(Client(url).register(_read_spec(spec), name), indent=2))


@app.command()
def explain(
    target: Target,
    format: Annotated[Literal["text", "mermaid"], typer.Option(help="Or a flowchart.")] = "text",
    analyze: Annotated[
        bool, typer.Option("--analyze", help="Run it briefly, and show where the time goes.")
    ] = False,
    seconds: Annotated[float | None, typer.Option(help="For how long. Default: 3.")] = None,
    url: Url = _DEFAULT_URL,
    data: Data = None,
    functions: Functions = None,
) -> None:
    """Show a pipeline's plan before and after optimizing, and the rules that fired."""
    if _is_spec_file(target):
        dataset = _local_dataset(target, _settings(data=data, functions=functions))
        say(dataset.explain(format, seconds or analyze))
    else:
        say(Client(url).explain(target, format, seconds or analyze))


@app.command()
def analyze(
    targets: analyzing.Targets = None,
    size: analyzing.Size = 3,
    by: analyzing.By = "count",
    names: analyzing.Names = False,
    limit: analyzing.Limit = 20,
    occurrences: analyzing.Occurrences = 10,
    as_json: analyzing.AsJson = False,
    url: Url = _DEFAULT_URL,
    data: Data = None,
    functions: Functions = None,
) -> None:
    """List the patterns of steps and calls that recur in pipelines, and their shared prefixes."""
    asked = {"size": size, "by": by, "names": names, "limit": limit, "occurrences": occurrences}
    if targets and any(map(_is_spec_file, targets)):
        for name in filterfalse(_is_spec_file, targets):
            raise SpecError(f"{name} is no spec file; analyze files or registered names, not both")
        settings = _settings(data=data, functions=functions)
        report = analyzing.of_files(targets, lambda path: _local_dataset(path, settings), asked)
    else:
        report = Client(url).analyze(*targets or (), **asked)
    say(json.dumps(report, indent=2) if as_json else analyzing.report_text(report))


@app.command()
def peek(
    target: Annotated[
        str,
        typer.Argument(help="A file, folder, pattern or URL of data; a spec file; a name or id."),
    ],
    count: Annotated[int, typer.Option("--count", "-n", envvar="FEEDLINE_COUNT", min=0)] = 3,
    table: Annotated[str | None, typer.Option(help="The table of an SQLite file.")] = None,
    spec_only: Annotated[
        bool, typer.Option("--spec", help="Of data, print the starter spec alone.")
    ] = False,
    registered: Annotated[
        bool, typer.Option("--registered", help="Take it as a name, even if a path has it too.")
    ] = False,
    url: Url = _DEFAULT_URL,
    data: Data = None,
    functions: Functions = None,
    state: State = None,
) -> None:
    """Show the element spec and first elements of data or a pipeline; for data, a spec too."""
    from feedline.elements.spec import as_spec
    from feedline_service.commands import peeking

    settings = _settings(data=data, functions=functions, state=state)
    if not registered and (place := peeking.place_of_data(target, settings)):
        peeking.show_data(place, settings, count, table, spec_only)
    elif not registered and _is_spec_file(target):
        dataset = _local_dataset(target, settings)
        peeking.show_first(dataset.element_spec, dataset, count)
    else:
        client = Client(url)
        element_spec = as_spec(client.describe(target)["element_spec"])
        peeking.show_first(element_spec, client.stream(target), count)


@app.command()
def demo() -> None:
    """Start a server, and train a small model from it in two processes."""
    from feedline_service.commands.demo import run_demo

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


def _is_spec_file(target: str) -> bool:
    path = Path(target)
    return path.is_file() or target == "-" or "/" in target or path.suffix == ".json"


def _local_dataset(target: str, settings: "Settings") -> "fl.Dataset":
    """The pipeline of a spec file, confined as a server would."""
    import feedline as fl
    from feedline.graph.scope import Scope

    spec = _read_spec(Path(target))
    with Scope(settings.data, settings.functions, state=settings.state).active():
        return fl.Dataset.from_spec(spec)


def main() -> None:
    try:
        app(prog_name="feedline")
    except (FeedlineError, OSError) as error:
        sys.exit(printable(f"error: {error}"))
