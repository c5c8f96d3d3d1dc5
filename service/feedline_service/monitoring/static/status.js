// Asks the server once a second, and shows its answers.
// Behind a load balancer they come from different replicas, so the latest of each is kept a while.

const REFRESH_MS = 1000;
const KEPT_MS = 20000;
const PATIENCE_MS = 10000;
const MOST_READERS = 256;
const KEY_NAME = `key for ${new URL("./", location).pathname}`;

const overviews = new Map();
let view = { id: null, answers: new Map() };

async function get(path, signal) {
  const headers = { "X-Feedline-Key": localStorage.getItem(KEY_NAME) ?? "" };
  const response = await fetch(path, { signal, headers, cache: "no-store" });
  if (response.status === 401) location.replace("sign-in");
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.detail ?? `the answer was ${response.status}`);
}

async function update(answers, path) {
  const answer = await get(path, AbortSignal.timeout(PATIENCE_MS));
  answers.set(answer.replica, { ...answer, at: Date.now() });
  for (const [replica, { at }] of answers) if (Date.now() - at > KEPT_MS) answers.delete(replica);
  return answer;
}

const byReplica = (answers) => [...answers.keys()].sort().map((replica) => answers.get(replica));

/** Of one pipeline's answers, the one that has most to say. */
function telling(answers) {
  const weight = ({ live_readers, verdict }) => live_readers + (verdict.bottleneck ? 0.5 : 0);
  return answers.reduce((best, each) => (weight(each) > weight(best) ? each : best));
}

function badge({ bottleneck, live, rank }) {
  if (!bottleneck || !live) return text("span.badge", live ? "starting" : "idle");
  const word = { stage: "slow stage", network: "network", trainer: "keeping up", reader: "reader" };
  return text(`span.badge.${bottleneck}`, word[bottleneck] ?? `slow rank ${rank}`);
}

function showPipelines(pipelines) {
  const replicas = byReplica(overviews);
  const known = Map.groupBy(replicas.flatMap((each) => each.pipelines), (each) => each.id);
  const links = pipelines.map(({ id, name }) => {
    const answers = known.get(id);
    const readers = sum(answers.map((each) => each.live_readers));
    const rate = amount(sum(answers.map((each) => each.rate)));
    return html(
      "a",
      { href: `#${id}`, "aria-current": id === view.id && "page" },
      text("span.name", name ?? id),
      badge(telling(answers).verdict),
      text("span.note", readers ? `${rate}/s to ${counted(readers, "reader")}` : "no readers"),
    );
  });
  show("pipelines", links);
  show("replicas", replicas.map(replicaView));
}

function replicaView({ replica, release, memory }) {
  const used = memory.held + memory.queued + memory.cached;
  return html(
    "div.replica",
    { title: `Feedline ${release}` },
    text("span.name", replica),
    bar(used / memory.limit),
    text("span.note", `memory: ${size(used)} of ${size(memory.limit)}`),
  );
}

function showPipeline() {
  const answers = byReplica(view.answers);
  byId("pipeline").hidden = !answers.length;
  if (!answers.length) return;
  const stats = view.answers.get(view.replica) ?? telling(answers);
  const total = (key) => sum(answers.map((each) => each[key]));
  const figure = (value, name) => text("div", text("strong", value), text("span.note", name));
  document.title = `${stats.name ?? stats.id} · Feedline`;
  show("title", text("h2", stats.name ?? "Unnamed pipeline"), text("code.quiet", stats.id));
  show(
    "figures",
    figure(amount(total("rate")), "elements a second"),
    figure(`${size(total("byte_rate"))}/s`, "to readers"),
    figure(whole(total("elements")), "elements sent"),
  );
  show("replica-choice", answers.length > 1 && answers.map((each) => replicaChoice(each, stats)));
  show("verdict", verdictView(stats.verdict));
  const stage = stats.stages[view.stage ?? stats.verdict.stage];
  show("plan", planGraph(stats, byId("plan").clientWidth, stage?.id, chooser("stage")));
  show("stage", stage ? stageFacts(stage) : text("p.quiet", "Choose a stage to see its totals."));
  show("readers", readersView(answers));
  show("errors", errorsView(answers));
  byId("aggregators").hidden = !Object.keys(stats.aggregators).length;
  show("aggregators", aggregatorsView(stats.aggregators));
}

const chooser = (key) => (choice) => {
  view[key] = choice;
  showPipeline();
};

function replicaChoice({ replica, verdict }, shown) {
  const attributes = {
    value: replica,
    click: () => chooser("replica")(replica),
    "aria-pressed": String(replica === shown.replica),
  };
  return html("button", attributes, replica, badge(verdict));
}

function verdictView({ bottleneck, live, summary, advice }) {
  const [, headline, evidence] = summary.match(/^(.*?\.)(?: (?=[A-Z])(.*))?$/s);
  return text(
    `div.verdict.${live ? bottleneck : ""}`,
    bottleneck && !live && text("span.note", "Nobody is reading now. When it was last read:"),
    text("p", text("strong", headline), " ", evidence),
    text("p.advice", advice),
  );
}

function readersView(answers) {
  const all = answers.flatMap(({ replica, readers, verdict }) =>
    readers.map((reader) => ({ ...reader, replica, isSlow: reader.rank === verdict.rank })),
  );
  if (!all.length) return text("p.quiet", "Nobody has read this pipeline here yet.");
  const live = all.filter((reader) => reader.live);
  const shown = (live.length ? live : all).sort((a, b) => b.isSlow - a.isSlow || a.rank - b.rank);
  const columns = {
    Rank: (r) => [`${r.rank} of ${r.world_size}`, r.isSlow && text("span.badge.rank", "slow")],
    From: (r) => `${r.address} · ${r.transport}`,
    ...(answers.length > 1 ? { Replica: (r) => r.replica } : {}),
    State: (r) => (r.error ? "failed" : r.live ? "reading" : "ended"),
    Epoch: (r) => whole(r.epoch),
    Position: (r) => whole(r.position),
    Rate: (r) => `${amount(r.rate)}/s`,
    Sent: (r) => size(r.bytes),
    Reconnects: (r) => whole(r.reconnects),
    "Trainer waits": (r) => [r.waiting != null && bar(r.waiting), percent(r.waiting)],
  };
  const row = (reader) =>
    html("tr", { title: `stream ${reader.id}` }, cells(Object.values(columns).map((c) => c(reader))));
  return table(Object.keys(columns), shown.slice(0, MOST_READERS).map(row));
}

function errorsView(answers) {
  const entry = (heading, messages) =>
    text("div.error", text("h3", heading), messages.map((message) => text("code", message)));
  const failures = answers.flatMap((each) => each.errors).sort((a, b) => b.time - a.time);
  const dropping = answers.flatMap((each) => each.stages).filter((stage) => stage.dropped);
  const entries = [
    ...failures.map(({ time, rank, message }) =>
      entry(`The stream of rank ${rank} failed at ${new Date(1000 * time).toLocaleTimeString()}`, [
        message,
      ]),
    ),
    ...dropping.map(({ step, dropped, latest_dropped: causes }) =>
      entry(`${step} dropped ${counted(dropped, "element")}`, [...new Set(causes)].reverse()),
    ),
  ];
  return entries.length ? entries : text("p.quiet", "None.");
}

function open(id) {
  view.leaving?.abort();
  view = { id, answers: new Map(), leaving: new AbortController() };
  if (!id) return;
  const { signal } = view.leaving;
  show("sample", text("p.quiet", "Running the pipeline…"));
  get(`pipelines/${id}/sample`, signal).then(
    (answer) => show("sample", sampleView(answer)),
    (error) => signal.aborted || show("sample", text("div.error", text("code", error.message))),
  );
}

async function refresh() {
  let trouble = null;
  try {
    const { pipelines } = await update(overviews, "stats");
    const wanted =
      pipelines.find(({ id }) => `#${id}` === location.hash) ??
      pipelines.find(({ id }) => id === view.id) ??
      pipelines.find((each) => each.live_readers) ??
      pipelines.at(-1);
    if (wanted?.id !== view.id) open(wanted?.id);
    byId("empty").hidden = Boolean(wanted);
    showPipelines(pipelines);
    if (wanted) await update(view.answers, `pipelines/${wanted.id}/stats`);
  } catch (error) {
    trouble = `Cannot get new figures: ${error.message}`;
  }
  showPipeline();
  byId("notice").hidden = !trouble;
  show("notice", trouble);
}

const { content: newKey } = document.querySelector("meta[name=key]");
if (newKey) {
  localStorage.setItem(KEY_NAME, newKey);
  history.replaceState(null, "", `./${location.hash}`);
}
addEventListener("hashchange", refresh);
addEventListener("resize", showPipeline);
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
