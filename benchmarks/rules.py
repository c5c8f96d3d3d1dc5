"""Time each of the optimizer's rules: one pipeline with all rules, over the same without that one.

The two take turns, and figures are medians. The automatic cache is off, except in its own case.
"""

import statistics

from benchmarks.definitions.rule_cases import CASES, STEP_SECONDS
from benchmarks.harness.contest import positive
from benchmarks.harness.results import Row, markdown_table, rate_text, ratio_text
from benchmarks.in_process import command_line, median_rate, timed


def compare(name: str, runs: int, warm_up: float, seconds: float) -> Row:
    rule = name.partition(":")[0]
    on = CASES[name]().repeat().with_options(auto_cache=rule == "cache_costly_results")
    if rule not in on.plan.rewrites:
        raise SystemExit(f"{name}: the rule does not fire")
    pair = on, on.with_options(disabled_rules=[rule])
    next(iter(on))  # loads libraries
    step = STEP_SECONDS.get(name, 0.0)
    rounds = [[timed(dataset, warm_up, seconds, step) for dataset in pair] for _ in range(runs)]
    if len({watch.first_checksum for watches in rounds for watch in watches}) > 1:
        raise SystemExit(f"{name}: the rule changes the first batch")
    sides = list(zip(*rounds, strict=True))
    with_it, without = map(median_rate, sides)
    firsts = [statistics.median(watch.first_batch_s for watch in side) for side in sides]
    return {
        "rule": name,
        "on / off": ratio_text(with_it / without),
        "batches/s, on": rate_text(with_it),
        "off": rate_text(without),
        "first batch, ms, on / off": " / ".join(f"{first * 1000:.0f}" for first in firsts),
    }


def main() -> None:
    parser = command_line("benchmarks.rules", __doc__, CASES)
    parser.add_argument("--warm-up", type=positive(float), default=0.5, help="in seconds")
    given = parser.parse_args()
    times = given.warm_up, given.seconds
    print(markdown_table([compare(name, given.runs, *times) for name in given.cases or CASES]))


if __name__ == "__main__":
    main()
