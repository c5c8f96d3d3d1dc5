import functools
import itertools
import sys

import numpy as np
import pytest

import feedline as fl
import feedline_service
from feedline.graph.scope import Scope
from tests.support import functions

MODULE = "tests.support.functions"


def spec(call, **kwargs):
    return {
        "steps": [{"op": "range", "stop": 4}, {"op": "map", "fn": {"call": call, "kwargs": kwargs}}]
    }


def test_a_named_function_gives_the_same_here_and_served(client):
    ds = fl.Dataset.range(20).map(functions.jitter).map(functions.noisy).batch(4)
    assert ds.to_spec()["steps"][1]["fn"] == {"call": f"{MODULE}:jitter"}
    stream = client.stream(client.register(ds)["id"])
    head = list(itertools.islice(stream, 2))
    np.testing.assert_equal([*head, *ds.iterate(resume=stream.state_dict())], list(ds))


def test_keywords_travel(client):
    assert list(client.stream(client.register(spec(f"{MODULE}:scale", factor=3))["id"])) == [
        0,
        3,
        6,
        9,
    ]
    counted = fl.Dataset.from_generator(functools.partial(functions.count_to, stop=3))
    assert list(client.stream(client.register(counted)["id"])) == [0, 1, 2]


def test_a_callable_that_cannot_travel_says_what_to_do(client):
    with pytest.raises(fl.SpecError, match=r"step 2 \(map\).*top level.*--functions MODULE"):
        client.register(fl.Dataset.range(3).map(lambda x: x + np.random.rand()))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("textwrap:dedent", fl.AccessError, "--functions textwrap"),
        (f"{MODULE}:basename", fl.AccessError, "only imported"),
        (f"{MODULE}:_private", fl.AccessError, "private"),
        (f"{MODULE}:np.sum", fl.SpecError, "package.module:function"),
        (f"{MODULE}:duoble", fl.SpecError, "did you mean 'double'"),
    ],
)
def test_only_an_allowed_modules_own_functions_can_be_named(call, error, message):
    with Scope(functions=(MODULE,)).active(), pytest.raises(error, match=message):
        fl.Dataset.from_spec(spec(call))
    assert sys.modules[MODULE] is functions


def test_registering_again_takes_edited_code_while_streams_keep_theirs(tmp_path, monkeypatch):
    source = tmp_path / "edited_module.py"
    source.write_text("def change(x):\n    return x + 10\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "edited_module", raising=False)
    with feedline_service.serve(data=tmp_path, functions=["edited_module"]) as client:
        old = client.register(spec("edited_module:change"), name="edited")
        running = client.stream("edited")
        assert list(running) == [10, 11, 12, 13]
        source.write_text("def change(x):\n    return x + 20\n")
        edited = client.register(spec("edited_module:change"), name="edited")
        assert edited["id"] != old["id"]
        assert list(client.stream("edited")) == [20, 21, 22, 23]
        assert list(running) == [10, 11, 12, 13]
        with pytest.raises(fl.CheckpointError, match=r"step 2 \(map\)"):
            fl.Dataset.from_spec(spec("edited_module:change")).iterate(resume=running.state_dict())
