"""A real Prometheus scrapes two loaded replicas, and answers every query of the dashboards."""

import contextlib
import json
import re
import runpy
import shutil
import subprocess
import time
from operator import itemgetter
from types import SimpleNamespace

import httpx
import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard
from pytest import approx

import feedline as fl
from feedline_service.admission.auth import read_only_token
from feedline_service.monitoring.metrics import HELP
from tests.support.bottlenecks import (
    MARKUP,
    PlantedServer,
    Trainer,
    batches,
    calling,
    dawdle,
    numbers,
    refuse_tenths,
    register,
    stats_when,
)
from tests.support.servers import ROOT, free_port
from tests.support.waiting import until

PROMETHEUS, GRAFANA = ROOT / "deploy" / "prometheus", ROOT / "deploy" / "grafana"
BOARDS = {path.stem: json.loads(path.read_text()) for path in GRAFANA.glob("dashboards/*.json")}
PANELS = {
    (name, panel["title"]): panel["targets"][0]
    for name, board in sorted(BOARDS.items())
    for panel in board["panels"]
    if panel["type"] != "row"
}
EDGE = 1.25  # seconds in which there is a scrape


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@contextlib.contextmanager
def prometheus(folder, replicas):
    """With the shipped configuration, but for its targets, its token's path and its pace."""
    shutil.copytree(PROMETHEUS, folder)
    (folder / "token").write_text(read_only_token(replicas[0].token))
    settings = yaml.safe_load((folder / "prometheus.yml").read_text())
    (job,) = settings["scrape_configs"]
    job["authorization"]["credentials_file"] = "token"
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    promtool("check", "config", folder / "prometheus.yml")
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{each.port}" for each in replicas]}]
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    command = ["prometheus", *flags, f"--web.listen-address={address}", "--log.level=error"]
    with (
        subprocess.Popen(command) as process,
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=30) as api,
    ):

        def query(expression, **at):
            answer = api.get("/api/v1/query", params={"query": expression, **at}).json()
            return [(each["metric"], float(each["value"][1])) for each in answer["data"]["result"]]

        def is_scraping():
            with contextlib.suppress(httpx.TransportError, ValueError):
                return len(query("feedline_readers > 0")) == len(replicas)

        try:
            until(is_scraping)
            yield query
        finally:
            process.kill()


def register_load(client):
    wide = {"op": "map", "fn": "lambda x: np.full(20_000, x)"}  # so that blocks are short
    cached = {"steps": [numbers(10), wide, {"op": "cache"}, {"op": "repeat"}]}
    steps = [
        {"op": "sample_from_datasets", "datasets": [cached, {"steps": [numbers(), wide]}]}
        | {"weights": [0.75, 0.25]},
        {"op": "map", "fn": "lambda row: row[0]"},
        {"op": "map", "fn": calling(refuse_tenths, message=MARKUP)},
        {"op": "ignore_errors"},
        {"op": "map", "fn": calling(dawdle, seconds=0.005), "num_parallel_calls": 1},
        batches(4),
        {"op": "feature_stats", "tag": MARKUP},
        {"op": "latency_stats", "tag": f"{MARKUP}\n\0"},
    ]
    return client.register({"steps": steps}, MARKUP)["id"]


@pytest.fixture(scope="module")
def fleet(private_state, tmp_path_factory):
    """Two replicas with one catalog. Each serves one rank of a pipeline that has a slow map."""
    folder = tmp_path_factory.mktemp("fleet")
    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(PlantedServer(folder)) for _ in range(2)]
        clients = [stack.enter_context(replica.client()) for replica in replicas]
        id = register_load(clients[0])
        register(clients[0], numbers(1), name="unread")
        for rank, client in enumerate(clients):
            stack.enter_context(Trainer(client.stream(id, rank, 2)))
            stats_when(client, id, lambda reader: reader["position"] > 10)
        query = stack.enter_context(prometheus(folder / "prometheus", replicas))
        fleet = SimpleNamespace(id=id, replicas=replicas, clients=clients, query=query)
        until(lambda: observe(fleet))
        yield fleet


def observe(fleet):
    """Reads /stats just outside and inside a window, and tells whether no scrape in it failed."""
    fleet.moments, times = [], []
    for pause in (EDGE, 5, EDGE, 0):
        times.append(time.time())
        fleet.moments.append([client.stats(fleet.id) for client in fleet.clients])
        times.append(time.time())
        time.sleep(pause)
    fleet.at, fleet.window = times[-2], times[-2] - times[1]
    return fleet.query(f"min(min_over_time(up[{fleet.window * 1000:.0f}ms]))") == [({}, 1)]


def shown(fleet, board, title):
    """A panel's values by their legends, as Grafana would ask for and label them."""
    target = PANELS[board, title]
    expression = (
        target["expr"]
        .replace("$id", fleet.id)
        .replace("$__rate_interval", f"{fleet.window * 1000:.0f}ms")
    )
    return {
        re.sub(r"{{(\w+)}}", lambda name, of=labels: of[name[1]], target["legendFormat"]): value
        for labels, value in fleet.query(expression, time=fleet.at)
    }


class Between:
    def __init__(self, low, high):
        self.low, self.high = low, high

    def __eq__(self, value):
        return self.low <= value <= self.high

    def __repr__(self):
        return f"between {self.low} and {self.high}"


def expectations(fleet):
    """What each panel must show: rates as /stats had them, and the rest as it was planted."""
    outer, inner = fleet.moments[::3], fleet.moments[1:3]

    def rate(figure, ranks=(0, 1)):
        """Prometheus's samples lie between the outer moments, and span the inner ones."""

        def gain(before, after):
            return sum(figure(after[rank]) - figure(before[rank]) for rank in ranks)

        return Between(0.95 * gain(*inner) / fleet.window, gain(*outer) / (fleet.window - 2 * EDGE))

    def legend(stage):
        return f"#{stage['id']} {stage['step']}"

    def by_stage(key):
        return {legend(s): rate(lambda stats, s=s: stats["stages"][s["id"]][key]) for s in stages}

    def by_rank(value):
        return {f"rank {rank}": value(rank) for rank in (0, 1)}

    def by_replica(value):
        return {f"127.0.0.1:{replica.port}": value for replica in fleet.replicas}

    def position(rank):
        return Between(*(moment[rank]["readers"][0]["position"] for moment in outer))

    stages = outer[-1][0]["stages"]
    step = {stage["op"]: legend(stage) for stage in stages}
    (slow,) = [stage for stage in stages if "step 5 (map)" in stage["step"]]
    elements, size = rate(itemgetter("elements")), rate(itemgetter("bytes"))
    drops, hungry = by_stage("dropped")[step["ignore_errors"]], Between(0.5, 1.01)
    return {
        "Replicas": {"": 2},
        "Pipelines": {"": 2},
        "Readers": {"": 2},
        "Elements sent": {"": elements},
        "Bytes sent": {"": size},
        "Hungriest trainer's wait": {"": hungry},
        "Time that trainers wait": {MARKUP: hungry},
        "Bottlenecks": {f"{MARKUP}: stage": 1},
        "Elements by pipeline": {MARKUP: elements},
        ("fleet", "Dropped elements"): {MARKUP: drops},
        "Reconnects": {MARKUP: 0},
        "Failed streams": {MARKUP: 0},
        "Open streams": by_replica(1),
        "Memory budget in use": by_replica(Between(1e-12, 0.1)),
        "Cores in use, without worker processes": by_replica(Between(0.001, 2)),
        "Bottleneck": {"stage": 1},
        "Limiting stage": {slow["step"]: 1},
        "Time that the trainer waits": by_rank(lambda _: hungry),
        "Elements by rank": by_rank(lambda rank: rate(itemgetter("elements"), [rank])),
        "Position in the epoch": by_rank(position),
        "Busy, in workers": by_stage("busy_seconds"),
        "Starved, in workers": by_stage("starved_seconds"),
        "Blocked, in workers": by_stage("blocked_seconds"),
        "Elements by stage": by_stage("elements"),
        "Workers": {legend(stage): Between(2, 128) for stage in stages} | {legend(slow): 2},
        "Queue fill": {legend(s): Between(0, 1) for s in stages if s["queue_fill"] is not None},
        "Cache hits": {step["cache"]: 1},
        "Shares of a mixture": {
            f"{step['sample_from_datasets']}: input {index}": approx(share, abs=0.1)
            for index, share in enumerate([0.75, 0.25])
        },
        ("pipeline", "Dropped elements"): {step["ignore_errors"]: drops},
    }


@pytest.mark.parametrize(("board", "title"), PANELS)
def test_a_panel_shows_the_right_values(fleet, board, title):
    expected = expectations(fleet)
    assert shown(fleet, board, title) == (expected.get((board, title)) or expected[title])


def test_the_choice_of_pipelines_gives_names_and_ids(fleet):
    choice = BOARDS["pipeline"]["templating"]["list"][-1]
    query = choice["query"].removeprefix("query_result").replace("$__range", "30m")
    ((labels, _),) = fleet.query(query)
    row = ", ".join(f'{name}="{value}"' for name, value in labels.items())
    found = re.search(choice["regex"].strip("/").replace("(?<", "(?P<"), f"{{{row}}} 2 0")
    assert (found["value"], found["text"]) == (fleet.id, MARKUP)


def test_promtool_passes_the_metrics_and_markup_stays_text(fleet):
    with fleet.replicas[0].http() as http:
        promtool("check", "metrics", input=http.get("/metrics").text)
    tags = {labels["tag"] for labels, _ in fleet.query("feedline_aggregator_values_count")}
    assert f"{MARKUP}\n\\x00" in tags


def test_dropped_errors_raise_their_alert(fleet):
    firing = 'ALERTS{alertname="FeedlineErrorsDropped", alertstate="firing"}'
    until(lambda: fleet.query(firing))
    ((labels, _),) = fleet.query(firing)
    assert (labels["pipeline"], labels["step"]) == (MARKUP, "step 4 (ignore_errors)")
    until(lambda: fleet.query('ALERTS{alertname="FeedlineTrainerStarved", alertstate="pending"}'))


def test_series_go_from_all_replicas_when_one_deletes_their_pipeline(fleet):
    id = register(fleet.clients[0], numbers(3))
    assert [len(list(client.stream(id))) for client in fleet.clients] == [3, 3]
    sent = f'sum(feedline_reader_elements_total{{id="{id}"}})'
    until(lambda: fleet.query(sent) == [({}, 6)])
    fleet.clients[0].delete(id)
    until(lambda: not fleet.query(f'{{job="feedline", id="{id}"}}'))
    with pytest.raises(fl.NotFoundError):
        fleet.clients[1].stats(id)


def test_the_alerts_pass_their_tests_and_name_real_metrics():
    promtool("test", "rules", "alerts_test.yml", cwd=PROMETHEUS)
    assert {*re.findall(r"feedline_(\w+)", (PROMETHEUS / "alerts.yml").read_text())} <= HELP.keys()


def test_the_dashboards_are_the_generators_and_the_sdk_reads_them_back():
    register_default_plugins()
    generated = runpy.run_path(str(GRAFANA / "generate.py"))["dashboards"]()
    assert {name: json.loads(text) for name, text in generated.items()} == {
        f"{name}.json": board for name, board in BOARDS.items()
    }
    for board in BOARDS.values():
        assert json.loads(JSONEncoder().encode(Dashboard.from_json(board))) == board
