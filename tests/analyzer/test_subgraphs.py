"""The enumeration against brute force, and the signatures against networkx, on random graphs."""

import random
from collections import Counter, defaultdict
from itertools import combinations

import networkx as nx
import pytest

import feedline as fl
from feedline.analyzer.outline import Outline
from feedline.analyzer.report import Question, analyze
from feedline.analyzer.subjects import Subject

EVERYTHING = {"names": True, "limit": 50_000, "occurrences": 50_000}


def random_inputs(rng, earlier):
    """Positions and nodes: ordered, commutative, or in lists. A node may be taken twice."""
    arguments = [
        ["0"],
        ["0", "1"],
        ["_", "_"],
        ["_", "_"],
        ["a[0]", "a[1]"],
        ["a[_]"] * rng.randint(1, 4),
        ["a[_]", "a[_]", "b[0]", "b[1]", "0"],
        [],
    ]
    positions = rng.choice(arguments[: rng.choice([1, 4, 8, 8])])
    return [(position, rng.choice(earlier)) for position in positions] if earlier else []


def random_graph(rng):
    """Few kinds of node, so that many subgraphs are alike, and many have symmetries."""
    kinds, graph = rng.choice(["f", "fg", "fgh"]), nx.MultiDiGraph()
    for node in range(rng.randint(1, 10)):
        earlier = list(graph)[: rng.choice([2, 10, 10])]
        graph.add_node(node, kind=rng.choice(kinds))
        for position, source in random_inputs(rng, earlier):
            graph.add_edge(node, source, position=position)
    return graph


def subject_of(title, graph, rng=None):
    """With `rng`, its nodes and their inputs are in another order."""
    order = list(graph) if rng is None else rng.sample(list(graph), len(graph))
    outline = Outline()
    index = {node: outline.add(graph.nodes[node]["kind"], str(node)) for node in order}
    for node in order:
        inputs = [(position, index[to]) for _, to, position in graph.edges(node, "position")]
        outline.connect(index[node], inputs if rng is None else rng.sample(inputs, len(inputs)))
    return Subject(title, outline)


def brute_force(graph, size):
    lists = defaultdict(set)
    for node, source, position in graph.edges(data="position"):
        if "[" in position:
            lists[node, position[0]].add(source)
    for nodes in map(set, combinations(graph, size)):
        whole = (each <= nodes or not each & nodes for (n, _), each in lists.items() if n in nodes)
        if all(whole) and nx.is_weakly_connected(graph.subgraph(nodes)):
            yield frozenset(nodes)


def are_isomorphic(first, second):
    def same_ports(a, b):
        return Counter(e["position"] for e in a.values()) == Counter(
            e["position"] for e in b.values()
        )

    return nx.is_isomorphic(first, second, lambda a, b: a == b, same_ports)


@pytest.mark.parametrize("seed", range(24))
def test_each_subgraph_is_found_once_and_collated_with_the_isomorphic_ones(seed):
    rng, size = random.Random(seed), seed % 6 + 1
    graphs = {str(index): random_graph(rng) for index in range(4)}
    subjects = [subject_of(title, graph, rng) for title, graph in graphs.items()]
    report = analyze(subjects, Question(size, **EVERYTHING))

    found, unlike = Counter(), defaultdict(list)
    for pattern in report["patterns"]:
        places = [(o["pipeline"], frozenset(map(int, o["nodes"]))) for o in pattern["occurrences"]]
        found.update(places)
        assert pattern["count"] == len(places)
        assert pattern["pipelines"] == len({title for title, _ in places})
        first, *others = (graphs[title].subgraph(nodes).copy() for title, nodes in places)
        assert all(are_isomorphic(first, other) for other in others)
        kinds = sorted(kind for _, kind in first.nodes(data="kind"))
        positions = sorted(position for *_, position in first.edges(data="position"))
        assert not any(are_isomorphic(first, other) for other in unlike[*kinds, *positions])
        unlike[*kinds, *positions].append(first)

    wanted = [(title, nodes) for title, g in graphs.items() for nodes in brute_force(g, size)]
    assert found == Counter(wanted)
    assert report["subgraphs"] == len(wanted)
    signatures = {pattern["signature"] for pattern in report["patterns"]}
    assert len(signatures) == report["distinct_patterns"]
    counts = [pattern["count"] for pattern in report["patterns"]]
    assert counts == sorted(counts, reverse=True)


@pytest.mark.parametrize("seed", range(10))
def test_a_signature_depends_on_neither_numbering_nor_other_pipelines(seed):
    rng = random.Random(seed)
    graph, question = random_graph(rng), Question(seed % 5 + 3, **EVERYTHING)

    def signatures(subjects):
        return {
            frozenset(each["nodes"]): pattern["signature"]
            for pattern in analyze(subjects, question)["patterns"]
            for each in pattern["occurrences"]
            if each["pipeline"] == "ours"
        }

    others = [subject_of("other", random_graph(rng)), subject_of("ours", graph, rng)]
    assert signatures([subject_of("ours", graph)]) == signatures(others)


def test_graphs_that_no_neighbourhood_tells_apart():
    def rings(*lengths):
        """Each `f` takes two `g`, each `g` feeds two `f`, and one node takes every `f`."""
        graph = nx.MultiDiGraph()
        graph.add_node("top", kind="top")
        for ring, length in enumerate(lengths):
            for at in range(length):
                graph.add_nodes_from([((kind, ring, at), {"kind": kind}) for kind in "fg"])
                graph.add_edge("top", ("f", ring, at), position="a[_]")
                for source in (at, (at + 1) % length):
                    graph.add_edge(("f", ring, at), ("g", ring, source), position="_")
        return graph

    rng = random.Random(0)
    graphs = [rings(5), rings(2, 3), rings(3, 2)] * 3
    report = analyze([subject_of("", graph, rng) for graph in graphs], Question(11))
    assert [pattern["count"] for pattern in report["patterns"]] == [6, 3]


def star(leaves, position):
    """A hub that is the input of each leaf, or with a list position takes them all."""
    outline = Outline()
    hub, *others = (outline.add("f", "f") for _ in range(leaves + 1))
    if "[" in position:
        outline.connect(hub, [(position, leaf) for leaf in others])
    else:
        for leaf in others:
            outline.connect(leaf, [(position, hub)])
    return [Subject("star", outline)]


def test_a_long_list_costs_nothing_and_a_symmetric_star_is_one_pattern():
    assert analyze(star(5000, "a[_]"), Question(12))["subgraphs"] == 0
    assert [p["count"] for p in analyze(star(13, "0"), Question(12))["patterns"]] == [78]


@pytest.mark.parametrize(
    ("leaves", "question", "message"),
    [
        (5000, {"size": 4}, "about 12,497,500 connected sets of 3 nodes.*smaller size"),
        (5, {"size": 13}, "at most 12 nodes"),
        (500, {"names": True, "occurrences": 10**30}, "at most 100,000 patterns and occurrences"),
    ],
)
def test_a_request_that_is_too_large_is_refused(leaves, question, message):
    with pytest.raises(fl.TooLargeError, match=message):
        analyze(star(leaves, "0"), Question(**question))
