"""Every case gives what tf.data gave: in process and served, optimized and not."""

import contextlib
import hashlib
import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import feedline as fl
from feedline.graph.schema import spec_schema
from tests.support.trees import arrays_of, read, tree

TOLERANCE = {"float16": 1e-2, "float32": 1e-5, "float64": 1e-9}

RECORDED = Path(__file__).with_name("cases.jsonl").read_text(encoding="utf-8").splitlines()
CASES = [json.loads(line) for line in RECORDED]

each_case = pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])


@each_case
def test_in_process(case):
    @contextlib.contextmanager
    def opened(spec):
        dataset = fl.Dataset.from_spec(spec)
        size = dataset.cardinality()
        with dataset.iterate() as elements:
            yield {fl.INFINITE: "infinite", fl.UNKNOWN: "unknown"}.get(size, size), elements

    check(case, opened)


@each_case
def test_served(case, client):
    @contextlib.contextmanager
    def opened(spec):
        answer = client.register(spec)
        with client.stream(answer["id"]) as elements:
            yield answer["cardinality"], elements
        client.delete(answer["id"])

    check(case, opened)


def test_the_schema_accepts_every_valid_spec():
    schema = spec_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    # Trying each step against every op is slow, so one spec of each form stands for the others.
    forms = {
        json.dumps(form_of(step), sort_keys=True): case
        for case in CASES
        if not case["expect"]["error"]
        for step in case["spec"]["steps"]
    }
    for case in {case["id"]: case for case in forms.values()}.values():
        assert validator.is_valid(case["spec"]), case["id"]
    assert not validator.is_valid({"steps": [{"op": "range", "stop": "five"}]})
    assert not validator.is_valid({"steps": [{"op": "range", "stop": 5, "size": 1}]})


def form_of(step):
    return {
        key: value if key == "op" else min(value, 1) if type(value) is int else type(value).__name__
        for key, value in step.items()
    }


def check(case, opened):
    spec, expect = case["spec"], case["expect"]
    for optimize in (True, False):
        options = {**spec.get("options", {}), "optimize": optimize}
        with contextlib.ExitStack() as stack:
            try:
                cardinality, stream = stack.enter_context(opened({**spec, "options": options}))
            except fl.SpecError:
                if expect["error"]:
                    continue
                raise
            elements, error = read(stream, expect["count"] + (not expect.get("endless")))
        assert (error is not None) == expect["error"], error
        check_elements(elements, expect)
        check_cardinality(cardinality, expect)


def check_elements(elements, expect):
    assert len(elements) == expect["count"]
    assert all(array.flags.writeable for array in arrays_of(tuple(elements)))
    found = [tree(element) for element in elements]
    if not expect["ordered"]:
        found.sort(key=canonical)
    if "sha256" in expect:
        lines = "".join(canonical(element) + "\n" for element in found)
        assert hashlib.sha256(lines.encode()).hexdigest() == expect["sha256"]
        return
    wanted = expect["elements"] if expect["ordered"] else sorted(expect["elements"], key=canonical)
    for got, want in zip(found, wanted, strict=True):
        assert same(got, want), f"{got} is not {want}"


def check_cardinality(cardinality, expect):
    allowed = [expect["cardinality"]]
    if expect["cardinality"] in ("unknown", None) or expect.get("loose_cardinality"):
        if expect["error"]:
            return  # a stream that fails has no true count
        allowed += ["unknown", "infinite" if expect.get("endless") else expect["count"]]
    assert cardinality in allowed


def canonical(element):
    return json.dumps(element, sort_keys=True, separators=(",", ":"))


def same(got, want):
    """Equal but for the last digits of floats."""
    match got, want:
        case ["tuple", ours], ["tuple", theirs]:
            return len(ours) == len(theirs) and all(map(same, ours, theirs))
        case ["dict", ours], ["dict", theirs]:
            return ours.keys() == theirs.keys() and all(same(ours[k], theirs[k]) for k in ours)
        case ["sparse" | "ragged", *ours], [kind, *theirs] if kind == got[0]:
            return all(map(same, ours, theirs))
        case ["array", dtype, _, ours], _ if dtype in TOLERANCE and got[:3] == want[:3]:
            return np.allclose(ours, want[3], rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype] / 10)
    return got == want
