"""Tokenizers, and what holds for any file that a function names."""

import json
from collections import Counter
from itertools import pairwise

import pytest

import feedline as fl
from feedline.graph.scope import Scope
from tests.support.calling import in_every_way

TEXTS = ["the cat sat on the mat", "", "that hat", "a cat that sat on a hat is the best cat"]


def merged(symbols, pair):
    result = []
    for symbol in symbols:
        result.append(result.pop() + symbol if (*result[-1:], symbol) == pair else symbol)
    return result


def trained(merges=6):
    """A tiny BPE: its vocabulary, its merges, and the pieces of each word."""
    words = " ".join(TEXTS).split()
    pieces, pairs = {word: list(word) for word in words}, []
    for _ in range(merges):
        pairs.append(Counter(p for w in words for p in pairwise(pieces[w])).most_common(1)[0][0])
        pieces = {word: merged(symbols, pairs[-1]) for word, symbols in pieces.items()}
    return ["<s>", "</s>", *sorted(set("".join(words))), *map("".join, pairs)], pairs, pieces


def save(path, merges=6, **model):
    """Writes the tokenizer, and gives the ids of each text by plain Python."""
    tokens, pairs, pieces = trained(merges)
    start, text = (
        {"SpecialToken": {"id": "<s>", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    )
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": i, "content": tokens[i], "special": True, **flags} for i in (0, 1)],
        "padding": {
            "strategy": "BatchLongest",
            "direction": "Right",
            "pad_id": 1,
            "pad_type_id": 0,
            "pad_token": "</s>",
        },
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, text],
            "pair": [start, text, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": {t: i for i, t in enumerate(tokens)}, "merges": pairs}
        | model,
    }
    path.write_text(json.dumps(tokenizer))
    return [[tokens.index(p) for word in text.split() for p in pieces[word]] for text in TEXTS]


def test_tokens_agree_with_plain_python(tmp_path):
    ids = save(tmp_path / "tokenizer.json")

    def found(options):
        text = f"lambda s: fl.text.tokenize(s, {str(tmp_path)!r}, {options})"
        return [row.tolist() for row in in_every_way(text, TEXTS * 3)][: len(TEXTS)]

    assert found("") == [[0, *row] for row in ids]
    assert found("add_special_tokens=False, append='</s>'") == [[*row, 1] for row in ids]
    assert found("max_length=5, append=1") == [[0, *row[:3], 1] for row in ids]
    text = f"lambda ids: fl.text.detokenize(ids, {str(tmp_path)!r})"
    assert in_every_way(text, [[0, *ids[2]]]) == ["thathat"]


def test_a_wrong_tokenizer_is_refused(tmp_path):
    save(path := tmp_path / "tokenizer.json")
    with pytest.raises(fl.SpecError, match="has no token '<eos>'"):
        fl.text.tokenize("a", path, append="<eos>")
    save(path, dropout=0.1)
    with pytest.raises(fl.SpecError, match="dropout"):
        fl.text.tokenize("a", path)
    path.write_text("{}")
    with pytest.raises(fl.SpecError, match=r"not a tokenizer\.json"):
        fl.text.tokenize("a", path)


@pytest.mark.parametrize("name", ["tokenize", "lookup"])
def test_a_changed_file_is_another_pipeline(name, tmp_path):
    path = tmp_path / "file"
    save(path) if name == "tokenize" else path.write_text("a\nb\n")
    steps = [
        {"op": "from_list", "elements": TEXTS},
        {"op": "map", "fn": f"lambda s: fl.text.{name}(s, {str(path)!r})"},
    ]

    def built(pins=None):
        with Scope(pins=pins).active():
            return fl.Dataset.from_spec({"steps": steps})

    pins, before = {}, built()
    expected, state = [row.tolist() for row in built(pins)], iter(before).state_dict()
    assert built().plan.fingerprint == before.plan.fingerprint
    save(path, merges=2) if name == "tokenize" else path.write_text("a\nb\nc\n")
    assert [row.tolist() for row in before] == expected
    with pytest.raises(fl.CheckpointError, match="step 2"):
        built().iterate(resume=state)
    with pytest.raises(fl.SpecError, match="has changed since the pipeline was registered"):
        built(pins)
    with pytest.raises(fl.SpecError, match="not the file that the function was written for"):
        fl.Dataset.from_spec(before.to_spec())


def test_files_are_confined_to_the_data_folders(tmp_path):
    (data := tmp_path / "data").mkdir()
    for folder in (data, tmp_path):
        (folder / "vocab.txt").write_text("a\nb\n")
    (data / "link.txt").symlink_to(tmp_path / "vocab.txt")
    assert fl.text.lookup("b", tmp_path) == 1
    with Scope(data=(data,)).active():
        words = fl.Dataset.from_list(["b"])
        assert list(words.map("lambda s: fl.text.lookup(s, 'vocab.txt')")) == [1]
        for path in ("../vocab.txt", "link.txt", str(tmp_path)):
            with pytest.raises(fl.AccessError, match="outside the folders"):
                words.map(f"lambda s: fl.text.lookup(s, {path!r})")


def test_a_path_object_travels_as_its_text(tmp_path):
    ids = save(file := tmp_path / "tokenizer.json")
    texts = fl.Dataset.from_list(TEXTS)
    for dataset in (
        texts.map(lambda s: fl.text.tokenize(s, file)),
        texts.map(lambda s: fl.text.tokenize(s, tmp_path / "tokenizer.json")),
    ):
        assert [row.tolist()[1:] for row in fl.Dataset.from_spec(dataset.to_spec())] == ids
