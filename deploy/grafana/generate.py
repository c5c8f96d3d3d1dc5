"""Writes the dashboards with Grafana's Foundation SDK. Run it after changing them here.

Every query sums over replicas, except where it shows them one by one.
"""

from itertools import count
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as models

FOLDER = Path(__file__).parent / "dashboards"
SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
# By id, which unlike a name needs no quoting.
CHOSEN = '{id="$id"}'
SHARE, PER_SECOND, BYTE_RATE = "percentunit", "cps", "Bps"


def rate(counter: str, by: str = "", among: str = "") -> str:
    return f"sum by ({by}) (rate(feedline_{counter}_total{among}[$__rate_interval]))"


def waiting(by: str, among: str = "") -> str:
    waited, reported = (
        rate(f"reader_{kind}_seconds", by, among) for kind in ("waiting", "reported")
    )
    return f"{waited} / ({reported} > 0)"


def graph(title: str, query: str, legend: str, unit: str = "short") -> timeseries.Panel:
    target = prometheus.Dataquery().ref_id("A").expr(query).legend_format(legend).range()
    panel = timeseries.Panel().title(title).datasource(SOURCE).with_target(target)
    panel.legend(common.VizLegendOptions().show_legend(True))
    panel.tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
    return panel.unit(unit).min(0).fill_opacity(10).span(8).height(8)


def figure(title: str, query: str, unit: str = "short", legend: str = "") -> stat.Panel:
    """The present value, or with `legend` the names of the series that there are."""
    target = prometheus.Dataquery().ref_id("A").expr(query).legend_format(legend).instant()
    panel = stat.Panel().title(title).datasource(SOURCE).with_target(target)
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    panel.color_mode(options.BigValueColorMode.NONE)
    if legend:
        panel.text_mode(options.BigValueTextMode.NAME)
    return panel.unit(unit).no_value("none").span(4).height(4)


def board(name: str, title: str, rows: dict[str, list]) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("Feedline").type(models.DashboardLinkType.DASHBOARDS)
    built = dashboard.Dashboard(title).uid(f"feedline-{name}").tags(["feedline"])
    built.time("now-30m", "now").refresh("30s").tooltip(models.DashboardCursorSync.CROSSHAIR)
    built.link(others.tags(["feedline"]).keep_time(True))
    built.with_variable(
        dashboard.DatasourceVariable("datasource").label("Source").type("prometheus")
    )
    ids = count(1)
    for heading, panels in rows.items():
        built.with_row(dashboard.Row(heading).id(next(ids)))
        for panel in panels:
            built.with_panel(panel.id(next(ids)))
    return built


def fleet() -> dashboard.Dashboard:
    each, name, replica = "pipeline, id", "{{pipeline}}", "{{instance}}"
    memory = "sum without (use) (feedline_memory_used_bytes) / feedline_memory_budget_bytes"
    cores = (
        "rate(process_cpu_seconds_total[$__rate_interval]) and on (job, instance) "
        "feedline_build_info"
    )
    now = [
        figure("Replicas", "count(feedline_build_info)"),
        figure("Pipelines", "max(feedline_pipelines)"),
        figure("Readers", "sum(feedline_readers)"),
        figure("Elements sent", rate("reader_elements"), PER_SECOND),
        figure("Bytes sent", rate("reader_bytes"), BYTE_RATE),
        figure("Hungriest trainer's wait", f"max({waiting('id, rank')})", SHARE),
    ]
    pipelines = [
        graph("Time that trainers wait", waiting(each), name, SHARE),
        graph(
            "Bottlenecks",
            f"max by ({each}, kind) (feedline_bottleneck) == 1",
            "{{pipeline}}: {{kind}}",
        ),
        graph("Elements by pipeline", rate("reader_elements", each), name, PER_SECOND),
        graph("Dropped elements", rate("stage_dropped", each), name, PER_SECOND),
        graph("Reconnects", rate("stream_reconnects", each), name, PER_SECOND),
        graph("Failed streams", rate("stream_failures", each), name, PER_SECOND),
    ]
    link = dashboard.DashboardLink("This pipeline").url(
        "/d/feedline-pipeline?var-id=${__field.labels.id}&${__url_time_range}"
    )
    replicas = [
        graph("Open streams", "feedline_open_streams", replica),
        graph("Memory budget in use", memory, replica, SHARE),
        graph("Cores in use, without worker processes", cores, replica),
    ]
    rows = {
        "Now": now,
        "Pipelines": [panel.data_links([link]) for panel in pipelines],
        "Replicas": replicas,
    }
    return board("fleet", "Feedline fleet", rows)


def pipeline() -> dashboard.Dashboard:
    # The steps of each input are numbered from 1, so only the stage tells two of them apart.
    stage, step, rank = "stage, step", "#{{stage}} {{step}}", "rank {{rank}}"

    def staged(counter: str) -> str:
        return rate(f"stage_{counter}", stage, CHOSEN)

    def gauge(how: str, name: str, by: str = stage) -> str:
        return f"{how} by ({by}) (feedline_{name}{CHOSEN})"

    hits, misses = staged("cache_hits"), staged("cache_misses")
    now = [
        figure("Bottleneck", f"{gauge('max', 'bottleneck', 'kind')} == 1", legend="{{kind}}"),
        figure("Limiting stage", f"{gauge('max', 'stage_bottleneck')} == 1", legend="{{step}}"),
        figure("Hungriest trainer's wait", f"max({waiting('rank', CHOSEN)})", SHARE),
        figure("Readers", gauge("sum", "readers", "")),
        figure("Elements sent", rate("reader_elements", among=CHOSEN), PER_SECOND),
        figure("Bytes sent", rate("reader_bytes", among=CHOSEN), BYTE_RATE),
    ]
    ranks = [
        graph("Time that the trainer waits", waiting("rank", CHOSEN), rank, SHARE),
        graph("Elements by rank", rate("reader_elements", "rank", CHOSEN), rank, PER_SECOND),
        graph("Position in the epoch", gauge("max", "reader_position", "rank"), rank),
    ]
    stages = [
        graph("Busy, in workers", staged("busy_seconds"), step),
        graph("Starved, in workers", staged("starved_seconds"), step),
        graph("Blocked, in workers", staged("blocked_seconds"), step),
        graph("Elements by stage", staged("elements"), step, PER_SECOND),
        graph("Workers", gauge("sum", "stage_workers"), step),
        graph("Queue fill", gauge("avg", "stage_queue_fill_ratio"), step, SHARE),
        graph("Cache hits", f"{hits} / ({hits} + {misses} > 0)", step, SHARE),
        graph(
            "Shares of a mixture",
            gauge("avg", "stage_mixture_share_ratio", f"{stage}, input"),
            step + ": input {{input}}",
            SHARE,
        ),
        graph("Dropped elements", f"{staged('dropped')} > 0", step, PER_SECOND),
    ]
    choice = (
        dashboard.QueryVariable("id")
        .label("Pipeline")
        .datasource(SOURCE)
        .query("query_result(count by (id, pipeline) (last_over_time(feedline_readers[$__range])))")
        .regex('/id="(?<value>[0-9a-f]+)", ?pipeline="(?<text>.*)"/')
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
    )
    rows = {"Now": now, "Ranks": ranks, "Stages": stages}
    return board("pipeline", "Feedline pipeline", rows).with_variable(choice)


def dashboards() -> dict[str, str]:
    """The text of each file, by name."""
    encoder = JSONEncoder(sort_keys=True, indent=1)
    return {
        f"{make.__name__}.json": encoder.encode(make().build()) + "\n" for make in (fleet, pipeline)
    }


if __name__ == "__main__":
    for file, content in dashboards().items():
        (FOLDER / file).write_text(content)
