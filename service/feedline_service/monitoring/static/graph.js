// The plan as a graph, from its sources on the left to the network and the trainer on the right.

const BOX = { least: 104, most: 190, height: 112, gapX: 22, gapY: 14, margin: 12 };

/** Each stage lies a column before its first consumer, and each further input begins a new row. */
function layOut(stages) {
  const places = new Map();
  let rows = 0;
  const pending = [[stages.at(-1), 0, null]];
  while (pending.length) {
    const [stage, depth, consumersRow] = pending.pop();
    if (places.has(stage.id)) continue;
    const row = consumersRow ?? rows++;
    places.set(stage.id, { depth, row });
    const inputs = stage.inputs.map((id, index) => [stages[id], depth + 1, index ? null : row]);
    pending.push(...inputs.reverse());
  }
  return { places, columns: 1 + Math.max(...[...places.values()].map((p) => p.depth)) };
}

function stageBox(stage, stats, work) {
  const notes = [
    stage.workers > 1 && counted(stage.workers, "worker"),
    stage.dropped > 0 && `${amount(stage.dropped)} dropped`,
    stage.cache_hits > 0 &&
      `${percent(stage.cache_hits / (stage.cache_hits + stage.cache_misses))} cached`,
    stage.queue_fill != null && stats.live_readers > 0 && `queue ${percent(stage.queue_fill)}`,
  ];
  const names = [...stage.step.matchAll(/step \d+ \((.*?)\)(?= \+ step |$)/gs)].map((m) => m[1]);
  return {
    name: names.join(" + ") || stage.step,
    title: stage.text,
    figure: stats.live_readers ? `${amount(stage.rate)}/s` : amount(stage.elements),
    share: work,
    caption: `${percent(work)} of work`,
    note: notes.find(Boolean),
    isBottleneck: stats.verdict.stage === stage.id,
  };
}

/** The stages, and after them the two other places where a bottleneck can be. */
function planBoxes(stats) {
  const { stages, verdict, live_readers: live } = stats;
  const busy = stages.map((stage) => (live ? stage.load : stage.busy_seconds));
  const total = sum(busy) || 1;
  const network = {
    name: "network",
    figure: live ? `${size(stats.byte_rate)}/s` : size(stats.bytes),
    note: "to all readers",
    isBottleneck: verdict.bottleneck === "network",
  };
  const trainer = {
    name: verdict.rank == null ? "trainer" : `rank ${verdict.rank}`,
    figure: live ? `${amount(stats.rate)}/s` : amount(stats.elements),
    share: verdict.waiting,
    caption: `waits ${percent(verdict.waiting)}`,
    note: counted(live, "reader"),
    isBottleneck: ["trainer", "rank", "reader"].includes(verdict.bottleneck),
  };
  const ends = [network, trainer].map((box, index) => {
    const id = stages.length + index;
    return { ...box, id, inputs: [id - 1], isOutside: true };
  });
  return [...stages.map((s) => ({ ...s, ...stageBox(s, stats, busy[s.id] / total) })), ...ends];
}

/** Where the boxes go. Columns that do not fit continue below, like the lines of a text. */
function wrapped({ places, columns }, room) {
  const across = room - 2 * BOX.margin + BOX.gapX;
  const bands = Math.ceil(columns / Math.max(1, Math.floor(across / (BOX.least + BOX.gapX))));
  const perBand = Math.ceil(columns / bands);
  const width = Math.min(BOX.most, Math.floor(across / perBand) - BOX.gapX);
  const cells = [...places].map(([id, { depth, row }]) => {
    const column = columns - 1 - depth;
    return { id, row, column: column % perBand, band: Math.floor(column / perBand) };
  });
  const spots = new Map();
  let top = BOX.margin;
  for (const [, band] of [...Map.groupBy(cells, (c) => c.band)].sort((a, b) => a[0] - b[0])) {
    const rows = [...new Set(band.map((cell) => cell.row))].sort((a, b) => a - b);
    const floor = top + rows.length * (BOX.height + BOX.gapY) - BOX.gapY + BOX.margin;
    for (const { id, row, column } of band) {
      const y = top + rows.indexOf(row) * (BOX.height + BOX.gapY);
      spots.set(id, { x: BOX.margin + column * (width + BOX.gapX), y, floor });
    }
    top = floor + BOX.margin + 4;
  }
  return { spots, width, height: top - BOX.margin };
}

function planGraph(stats, room, chosen, choose) {
  const boxes = planBoxes(stats);
  const { spots, width, height } = wrapped(layOut(boxes), room);
  const marked = `bottleneck.${stats.verdict.bottleneck}`;
  const extent = { width: `${room}px`, height: `${height}px` };

  function arrow(from, to) {
    const [start, end] = [spots.get(from), spots.get(to)];
    const [x1, y1] = [start.x + width, start.y + BOX.height / 2];
    const [x2, y2] = [end.x - 2, end.y + BOX.height / 2];
    const way =
      start.floor === end.floor
        ? `C${x1 + 12} ${y1} ${x1 + 6} ${y2} ${x2 - 5} ${y2}`
        : `h${BOX.margin - 3}V${start.floor}H1V${y2}`;
    return svg("path", { d: `M${x1} ${y1}${way}H${x2}m-5 -4l5 4l-5 4` });
  }

  function drawn(box) {
    const { x, y } = spots.get(box.id);
    const place = { left: x, top: y, width, height: BOX.height };
    const style = Object.fromEntries(Object.entries(place).map(([k, v]) => [k, `${v}px`]));
    const choosing = {
      value: box.id,
      click: () => choose(box.id),
      "aria-pressed": String(box.id === chosen),
    };
    return html(
      `${box.isOutside ? "div.outside" : "button"}.box.${box.isBottleneck ? marked : ""}`,
      { style, title: box.title, ...(box.isOutside ? {} : choosing) },
      box.isBottleneck && text("span.flag", "bottleneck"),
      text("span.name", box.name.split(/(?<=_)/).map((part) => [part, text("wbr")])),
      text("span.figure", box.figure),
      box.share != null && [bar(box.share), text("span.note", box.caption)],
      text("span.note", box.note),
    );
  }

  const arrows = boxes.flatMap((box) => box.inputs.map((input) => arrow(input, box.id)));
  return html("div.graph", { style: extent }, svg("svg", extent, arrows), boxes.map(drawn));
}

function stageFacts(stage) {
  const facts = {
    Elements: whole(stage.elements),
    Size: size(stage.bytes),
    Busy: duration(stage.busy_seconds),
    "On a core": duration(stage.cpu_seconds),
    Starved: duration(stage.starved_seconds),
    Blocked: duration(stage.blocked_seconds),
    Workers: whole(stage.workers),
    Queue: stage.queue_fill != null && percent(stage.queue_fill),
    "Cache hits": stage.cache_hits + stage.cache_misses > 0 && whole(stage.cache_hits),
    Shares: stage.shares?.map(percent).join(" · "),
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  return [
    text("code", stage.text),
    text("dl", known.map(([name, value]) => text("div", text("dt", name), text("dd", value)))),
  ];
}
