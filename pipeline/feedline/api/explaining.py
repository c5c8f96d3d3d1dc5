"""A plan before and after optimizing, as text or as a Mermaid flowchart."""

import re
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

from feedline.api.plan import Plan
from feedline.api.profiling import Profile, profile
from feedline.graph.arguments import expected
from feedline.graph.node import Node
from feedline.graph.printing import describe, plan_lines
from feedline.operators.calling import Calls
from feedline.python.opaque import Opaque
from feedline.runtime.model import Diagnosis
from feedline.runtime.places.evening import last_batches

Format: TypeAlias = Literal["text", "mermaid"]

ANALYZE_SECONDS, MOST_ANALYZE_SECONDS = 3.0, 60.0
_LONGEST_LABEL = 120


def explain(plan: Plan, format: Format = "text", analyze: bool | float = False) -> str:
    if format not in ("text", "mermaid"):
        raise expected("`format` to be 'text' or 'mermaid'", format)
    if not isinstance(analyze, int | float) or not 0 <= analyze <= MOST_ANALYZE_SECONDS:
        raise expected(
            f"`analyze` to be True, or up to {MOST_ANALYZE_SECONDS:.0f} seconds", analyze
        )
    measured = profile(plan, ANALYZE_SECONDS if analyze is True else analyze) if analyze else None
    notes = {
        "Rules that fired": plan.rewrites or ["none"],
        "Opaque functions": list(_opaque_functions(plan.written)),
        "Ranks": plan.about_ranks(),
        "On the cluster": plan.offloading.labels if plan.cluster else [],
        "Elements": [repr(plan.root.spec)],
    }
    return (_as_text if format == "text" else _as_mermaid)(plan, notes, measured)


def _opaque_functions(root: Node) -> Iterator[str]:
    for node in root.walk():
        for fn in node.functions if isinstance(node, Calls) else ():
            if isinstance(fn, Opaque):
                why = f"it is not vectorized because {fn.why}"
                yield f"{node.label}: {fn.text} runs {fn.place}; {why}"


def _second_title(plan: Plan) -> str:
    return "Optimized" if plan.options.optimize else "Not optimized"


def _findings(plan: Plan, measured: Profile | None) -> dict[str, list[str]]:
    if measured is None or (found := measured.diagnosis) is None:
        return {}
    if not any(stage["elements"] or stage["in_open_calls"] for stage in measured.stages):
        return {"Rate": ["the pipeline is empty"]}
    unit = "batches" if last_batches(plan.root) else "elements"
    return {
        "Rate": [
            f"{_figure(measured.elements / measured.seconds)} {unit} a second, "
            f"over {measured.seconds:.2g} s"
        ],
        "Bottleneck": [f"{found['step']}. {found['advice']}"],
        "Predicted, at most": [
            f"{each['cores']} core{'s' * (each['cores'] > 1)}: {_figure(each['rate'])} a second"
            for each in found["predicted"]
        ],
    }


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _as_text(plan: Plan, notes: dict[str, list[str]], measured: Profile | None) -> str:
    sections = {
        "As written": plan_lines(plan.written, numbered=True),
        _second_title(plan): plan.steps,
        **notes,
    }
    if measured and measured.diagnosis:
        sections["Measured"] = _table(measured.stages, measured.diagnosis)
    return "\n".join(
        f"{title}:\n  " + "\n  ".join(lines)
        for title, lines in (sections | _findings(plan, measured)).items()
        if lines
    )


def _table(stages: list[dict[str, Any]], found: Diagnosis) -> list[str]:
    rows = [("time", "per output", "workers", "queue", "block rows", "stage")]
    for stage, share, ratio in zip(stages, found["shares"], found["ratios"], strict=True):
        rows.append(
            (
                f"{share:.0%}",
                "" if ratio is None else _figure(ratio),
                str(stage["workers"]),
                str(stage["queue_blocks"] or ""),
                _figure(stage["elements"] / max(stage["blocks"], 1)),
                stage["step"],
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    return ["  ".join([*map(str.rjust, row, widths), row[-1]]) for row in rows]


def _as_mermaid(plan: Plan, notes: dict[str, list[str]], measured: Profile | None) -> str:
    found = measured and measured.diagnosis
    remarks = []
    if measured and found:
        remarks = [
            f"{share:.0%} of the time, workers: {stage['workers']}"
            for stage, share in zip(measured.stages, found["shares"], strict=True)
        ]
    lines = [
        *_subgraph("written", "As written", plan.written, []),
        *_subgraph("planned", _second_title(plan), plan.root, remarks),
    ]
    said = [
        _escaped(f"{title}: {'; '.join(items)}")
        for title, items in (notes | _findings(plan, measured)).items()
        if items
    ]
    lines += [f'notes["{"<br>".join(said)}"]', "written ==> planned", "planned -.- notes"]
    if found:
        lines.append(f"style planned{found['stage']} stroke:#d33,stroke-width:3px")
    return "\n  ".join(["flowchart LR", *lines])


def _subgraph(name: str, title: str, root: Node, remarks: list[str]) -> Iterator[str]:
    yield f'subgraph {name}["{title}"]'
    yield "  direction TB"
    ids = {node: f"{name}{index}" for index, node in enumerate(root.walk())}
    for index, (node, id) in enumerate(ids.items()):
        text = describe(node)
        text = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "..."
        yield f'  {id}["{"<br>".join(map(_escaped, [text, *remarks[index : index + 1]]))}"]'
        yield from (f"  {ids[source]} --> {id}" for source in node.inputs)
    yield "end"


def _escaped(text: str) -> str:
    """Mermaid reads HTML, Markdown, maths and directives inside a label."""
    return re.sub(r"[^\w (),.=/+-]|(?<![^\W_])_|_(?![^\W_])", lambda m: f"#{ord(m[0])};", text)
