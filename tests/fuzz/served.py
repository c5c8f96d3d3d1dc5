"""The spec and checkpoint parsers, through a real server."""

import base64
import contextlib
import json
import re
import sys
import time
import zlib
from itertools import islice

import httpx
import msgpack

import feedline as fl
from feedline.runtime.places import checkpoint
from tests.fuzz.mutations import spoiled, spoiled_bytes
from tests.properties.files import write_files
from tests.properties.generator import Generator
from tests.support.servers import ServerProcess

_CASES_A_PIPELINE = 8
_WAIT_SECONDS = 1.0
_MOST_READ = 1 << 20
_UNFORESEEN = re.compile(rb"(pipeline|run|stream|elements) failed: \w+Error[^\0]*")


@contextlib.contextmanager
def _server(folder):
    flags = ["--memory-budget", "200MB", "--max-element-size", "64MiB"]
    with ServerProcess(folder, folder / "state", *flags) as server, server.http() as http:
        http.timeout = _WAIT_SECONDS * 5

        def send(path, body):
            """The start of the answer. Work may be endless, but must stop once we have left."""
            began, answer = time.monotonic(), b""
            with (
                contextlib.suppress(httpx.TimeoutException),
                http.stream("POST", path, content=body) as response,
            ):
                assert response.status_code < 500, server.log()
                for chunk in response.iter_raw():
                    answer += chunk
                    if len(answer) > _MOST_READ or time.monotonic() > began + _WAIT_SECONDS:
                        break
                else:
                    if unforeseen := _UNFORESEEN.search(answer):
                        print(f"unclear: {unforeseen[0]!r:.250}", file=sys.stderr)
                    return answer
            server.comes_to_rest()
            return b""

        yield send
        server.comes_to_rest()


def _pipelines(folder):
    """Gives a function from a case's generator to a valid pipeline, which a few cases share."""
    files, made = write_files(folder), {}

    def pick(rng):
        seed = rng.case // _CASES_A_PIPELINE
        while seed not in made:
            made.clear()
            for attempt in range(seed * 7, seed * 7 + 7):
                with contextlib.suppress(fl.SpecError):  # a Python generator has no spec
                    dataset = Generator(attempt, files).pipeline().dataset
                    made[seed] = dataset, dataset.to_spec()
                    break
        return made[seed]

    return pick


def _registered(send, body):
    return json.loads(send("/pipelines", body) or "{}").get("id")


@contextlib.contextmanager
def specs(folder):
    pick = _pipelines(folder)

    def case(rng):
        spec = spoiled(rng, pick(rng)[1])
        body = rng.choice([msgpack.packb(spec), json.dumps(spec).encode()])
        body = spoiled_bytes(rng, body) if rng.random() < 0.1 else body
        yield body
        if id := _registered(send, body):
            query = rng.choice(["", "", "world_size=3&rank=2", "world_size=2&split_at_source=1"])
            send(f"/pipelines/{id}/stream?{query}", b"")
            send(f"/pipelines/{id}/elements", b'{"indices": [0, -1]}')

    with _server(folder) as send:
        yield case


@contextlib.contextmanager
def checkpoints(folder):
    pick = _pipelines(folder)

    def case(rng):
        dataset, spec = pick(rng)
        with contextlib.closing(dataset.with_options(max_block_rows=1).iterate()) as elements:
            with contextlib.suppress(fl.FeedlineError):
                list(islice(elements, rng.randint(1, 5)))
            state = elements.state_dict()
        forge = "cursor" in state and rng.random() < 0.7
        state = _forged(rng, state) if forge else spoiled(rng, state)
        yield spec, state
        if id := _registered(send, json.dumps(spec).encode()):
            query = rng.choice(["", "", "world_size=3", "remix=1"])
            send(f"/pipelines/{id}/stream?{query}", json.dumps(state).encode())

    with _server(folder) as send:
        yield case


def _forged(rng, state):
    """A seal is no signature, so the operators must bear any cursor."""
    cursor = state["cursor"]
    inside = msgpack.unpackb(zlib.decompress(base64.b64decode(cursor["data"])))
    cursor["data"] = base64.b64encode(zlib.compress(msgpack.packb(spoiled(rng, inside)))).decode()
    cursor["seal"] = checkpoint._seal(state, cursor["position"], cursor["plan"], cursor["data"])
    return state
