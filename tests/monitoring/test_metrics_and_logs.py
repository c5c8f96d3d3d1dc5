import json
import logging
import warnings

import pytest

import feedline as fl
from feedline_service.monitoring.logs import json_logs
from feedline_service.monitoring.watches import MOST_RANK_LABELS
from tests.support.bottlenecks import (
    MARKUP,
    batches,
    calling,
    has_ended,
    numbers,
    refuse_tenths,
    register,
    stats_when,
)
from tests.support.waiting import until


def series(server, id, name=None):
    found = [sample for sample in server.metrics() if sample.labels.get("id") == id]
    return [sample for sample in found if name in (None, sample.name.removeprefix("feedline_"))]


def test_metrics_count_what_was_delivered_and_go_with_their_pipeline(server, client):
    tagged = {"op": "bytes_produced_stats", "tag": f"{MARKUP}\n\x1b"}
    id = register(client, numbers(120), batches(10) | {"name": MARKUP}, tagged, name=MARKUP)
    for rank in range(2):
        assert len(list(client.stream(id, rank, 2))) == 6
    sent = stats_when(client, id, has_ended)["readers"]
    by_rank = {s.labels["rank"]: s.value for s in series(server, id, "reader_bytes_total")}
    assert by_rank == {str(reader["rank"]): reader["bytes"] for reader in sent}
    assert [s.value for s in series(server, id, "reader_elements_total")] == [6, 6]
    assert {s.labels["pipeline"] for s in series(server, id)} == {MARKUP}
    made = {s.labels["step"]: s.value for s in series(server, id, "stage_elements_total")}
    assert made[f"step 2 (batch {MARKUP!r})"] == 24
    (recorded,) = series(server, id, "aggregator_values_sum")
    assert (recorded.labels["tag"], recorded.value) == (f"{MARKUP}\n\\x1b", 2 * 120 * 8)
    client.delete(id)
    assert series(server, id) == []


def test_many_ranks_and_streams_make_a_bounded_number_of_series(server, client):
    id, world = register(client, numbers(0)), MOST_RANK_LABELS + 12
    with server.http() as http:
        sent = [
            len(http.get(f"/pipelines/{id}/stream?rank={rank}&world_size={world}").content)
            for rank in range(world)
        ]
    by_rank = {s.labels["rank"]: s.value for s in series(server, id, "reader_bytes_total")}
    assert by_rank.keys() == {*map(str, range(MOST_RANK_LABELS)), "higher"}
    assert 0 < by_rank["0"] < sent[0] < by_rank["higher"]
    assert [s.value for s in series(server, id, "streams_total")] == [world]
    assert len(client.stats(id)["readers"]) == 16


def test_logs_are_json_lines_with_ids_whatever_the_text(server, client):
    message = f'{MARKUP}\n{{"level": "error"}}\x1b[2J'
    id = register(client, numbers(20), {"op": "map", "fn": calling(refuse_tenths, message=message)})
    with pytest.raises(fl.DataError) as failure:
        list(client.stream(id))
    until(lambda: id in server.log())
    lines = [json.loads(line) for line in server.log(routine=True).splitlines()]
    opened, failed = [line for line in lines if line.get("pipeline") == id]
    stats = client.stats(id)
    assert opened["stream"] == failed["stream"] == stats["readers"][0]["id"]
    assert (opened["event"], failed["event"]) == ("stream opened", "stream failed")
    assert failed["error"] == stats["errors"][0]["message"] == str(failure.value)
    assert MARKUP in failed["error"] and "\x1b" not in server.log()
    assert [s.value for s in series(server, id, "stream_failures_total")] == [1]


@pytest.mark.filterwarnings("always")
def test_a_librarys_warning_is_a_masked_json_line(capsys, caplog):
    caplog.set_level(logging.NOTSET, "feedline")  # so that it is put back
    with json_logs("warning"):
        warnings.warn("slow: https://host/a?sig=hunter2", stacklevel=1)
    assert "slow: https://host/a?sig=***" in json.loads(capsys.readouterr().err)["event"]
