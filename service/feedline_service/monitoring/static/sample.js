// The first batch, and what the pipeline's aggregators have recorded.

function sampleView([sample]) {
  if (!sample) return text("p.quiet", "The pipeline has no elements.");
  const more = sample.left_out > 0 && text("p.quiet", `and ${whole(sample.left_out)} more`);
  return [sample.leaves.map(leafView), more];
}

function leafView(leaf) {
  const name = leaf.path.replace(/^\['(\w+)'\]/, "$1") || "element";
  const pictures = leaf.pictures.map((src, i) => html("img", { src, alt: `${name}, item ${i}` }));
  const values = leaf.values.map((value) => text("code", value));
  return text(
    "div.leaf",
    text("h3", name, text("span.quiet", leaf.type)),
    pictures.length
      ? text("div.pictures", pictures)
      : text("div.values", values, leaf.count > values.length && text("span.quiet", "…")),
  );
}

function aggregatorsView(aggregators) {
  const number = (value) => (Math.abs(value) < 1e-3 && value ? value.toExponential(2) : amount(value));
  const rows = Object.entries(aggregators).flatMap(([name, { histograms, counters, scalars }]) => [
    ...Object.entries(histograms).map(([tag, { count, mean, p50, p90, p99 }]) => [
      name,
      tag,
      whole(count),
      ...[mean, p50, p90, p99].map(number),
    ]),
    ...Object.entries(counters).map(([tag, count]) => [name, tag, whole(count), "", "", "", ""]),
    ...Object.entries(scalars).map(([tag, value]) => [name, tag, "", number(value), "", "", ""]),
  ]);
  const headings = ["Aggregator", "Tag", "Count", "Mean", "Median", "90%", "99%"];
  return [text("h2", "Aggregators"), table(headings, rows.map((row) => text("tr", cells(row))))];
}
