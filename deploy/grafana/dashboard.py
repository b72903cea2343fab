"""Writes dashboards/streamnb.json. Run `make dashboard` after a change here.

Counters are summed over workers before any division. Gauges of the model are the same in every
worker, so take their maximum.
"""

import json
from itertools import count
from pathlib import Path
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import (
    BigValueColorMode,
    DataSourceRef,
    LegendDisplayMode,
    LegendPlacement,
    SortOrder,
    StackingMode,
    TooltipDisplayMode,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    ValueMap,
    ValueMappingResult,
    VariableOption,
    VariableRefresh,
)

OUTPUT = Path(__file__).parent / "dashboards" / "streamnb.json"
SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
SHARE, PER_SECOND = "percentunit", "cps"

Panel = timeseries.Panel | stat.Panel


def series(name: str, where: str = "") -> str:
    return f'streamnb_{name}{{model="$model"{where and ", " + where}}}'


def rate(name: str, by: str = "", where: str = "") -> str:
    return f"sum{by and f' by ({by}) '}(rate({series(name, where)}[$window]))"


def ratio(top: str, bottom: str, by: str = "") -> str:
    return f"{rate(f'{top}_total', by)} / {rate(f'{bottom}_total', by)}"


def mean_loss(name: str) -> str:
    gains = rate("gains_total", where=f'of="{name}"')
    return f"({rate(f'{name}_total')} - {gains}) / {rate('costed_labels_total')}"


def estimate(quantity: str, model: str = "$model") -> dict[str, str]:
    """As `monitoring.estimates.Estimate` has it, over the whole of the time that is shown."""

    def total(name: str) -> str:
        counter = series("estimate_total", f'quantity="{quantity}", sum="{name}"')
        return f"sum(increase({counter}[$__range]))".replace("$model", model)

    net, margin = f"{total('cost')} - {total('gain')}", f"1.96 * sqrt({total('variance')})"
    sums = {
        "mean": net,
        "low": f"{net} - {margin} - {total('below')}",
        "high": f"{net} + {margin} + {total('above')}",
        "unknown": total("unknown"),
    }
    return {name: f"({one}) / ({total('events')} > 0)" for name, one in sums.items()}


def share_of_decisions(name: str, by: str) -> str:
    return f"{rate(f'{name}_total', by)} / scalar({rate('decisions_total')})"


def quantile(level: float, name: str, by: str = "") -> str:
    buckets = rate(f"{name}_bucket", f"le, {by}" if by else "le")
    return f"histogram_quantile({level}, {buckets})"


def agreed(name: str, by: str = "") -> str:
    return f"max{by and f' by ({by}) '}({series(name)})"


def described(panel: Panel, title: str, unit: str, text: str, queries: dict[str, str]) -> Panel:
    panel.title(title).description(text).unit(unit).datasource(SOURCE)
    for letter, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(legend))
    return panel


def figure(title: str, unit: str, text: str, query: str) -> Panel:
    panel = stat.Panel().span(4).height(4).color_mode(BigValueColorMode.NONE)
    panel.reduce_options(common.ReduceDataOptions().calcs(["last"]))
    return described(panel, title, unit, text, {title: query})


def verdict(title: str, text: str, query: str) -> Panel:
    words = {"-1": "better", "0": "cannot tell", "1": "worse"}
    results = {value: ValueMappingResult(text=word) for value, word in words.items()}
    return figure(title, "none", text, query).mappings([ValueMap(results)]).no_value("cannot tell")


def graph(title: str, unit: str, text: str, queries: dict[str, str], stack: bool = False) -> Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(LegendPlacement.BOTTOM)
    panel = timeseries.Panel().span(8).height(8).axis_soft_min(0)
    panel.legend(legend.display_mode(LegendDisplayMode.LIST))
    panel.tooltip(
        common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI).sort(SortOrder.DESCENDING)
    )
    if stack:
        panel.stacking(common.StackingConfig().mode(StackingMode.NORMAL)).fill_opacity(40)
    return described(panel, title, unit, text, queries)


# Without the zero, the panel would go on showing the last count after every worker had gone.
READY = f"sum({series('ready')}) or vector(0)"
LAG = agreed("consumer_lag_messages", "topic, partition")
ACCURACY = ratio("calibration_hits", "calibration_labels")
# Where labels depend on decisions, the cost of the labelled events alone would mislead.
LOSS = f"{mean_loss('realised_loss')} unless on () {series('estimate_total')}"
OWN, OTHER = estimate("loss"), estimate("loss", "$against")
DIFFERENCE = estimate("difference", "$against")
GAPS = f"{rate('calibration_hits_total', 'bin')} - {rate('calibration_confidence_total', 'bin')}"

ROWS = {
    "Health": [
        figure("Workers ready", "none", "With a model, in the group.", READY),
        figure("Records", PER_SECOND, "Records of every kind.", rate("events_total")),
        figure("Lag", "short", "Records still to do.", f"sum({LAG})"),
        figure("Accuracy", SHARE, "Of predictions whose labels have come.", ACCURACY),
        figure(
            "Loss per decision",
            "none",
            "In the units of the loss matrix.",
            f"({OWN['mean']}) or ({LOSS})",
        ),
        figure("Model version", "locale", "Label changes applied.", agreed("model_version")),
        graph(
            "Throughput",
            PER_SECOND,
            "Records, by what became of them.",
            {"{{outcome}}": rate("events_total", "outcome")},
            stack=True,
        ),
        graph(
            "Lag by partition",
            "short",
            "Records still to do. A partition that no worker holds is not shown.",
            {"{{topic}}:{{partition}}": LAG},
            stack=True,
        ),
        graph(
            "Latency by stage",
            "s",
            "The 95th percentile of a batch's time in each stage. Store includes waiting to write.",
            {"{{stage}}": quantile(0.95, "batch_duration_seconds", "stage")},
        ),
        graph(
            "Rejects",
            PER_SECOND,
            "Dead letters by reason. Their topic has each one's message and original.",
            {"{{reason}}": rate("rejects_total", "reason")},
            stack=True,
        ),
        graph(
            "Outages",
            "none",
            "Workers that are waiting for the store or for Kafka.",
            {"{{part}}": f"sum by (part) ({series('outage')})"},
        ),
        graph(
            "Time since progress",
            "s",
            "Since each worker finished a batch or had nothing to do. Up to a scrape is normal.",
            {"{{instance}}": f"time() - {series('last_progress_timestamp_seconds')}"},
        ),
        graph(
            "The log",
            "short",
            "All of these are zero while a rebuilt model would equal this one.",
            {
                "no {{kind}} topic": agreed("missing_topic", "kind"),
                "commands pending": agreed("pending_commands"),
                "workers stalled": f"sum({series('stalled')})",
                "records not logged": f"sum(increase({series('unlogged_records_total')}[$window]))",
            },
        ),
        graph(
            "Stale and misdated",
            "ops",
            "Decisions made without the store, and records dated ahead of the clock.",
            {"stale": rate("stale_decisions_total"), "misdated": rate("future_records_total")},
        ),
    ],
    "Decisions": [
        graph(
            "Mix of actions",
            SHARE,
            "Each action's share of the decisions. A drift moves it before any label comes.",
            {"{{action}}": share_of_decisions("decisions", "action")},
            stack=True,
        ),
        graph(
            "Confidence",
            SHARE,
            "The probability given to the predicted class.",
            {
                "median": quantile(0.5, "prediction_confidence"),
                "10th percentile": quantile(0.1, "prediction_confidence"),
            },
        ),
        graph(
            "Sent for review",
            PER_SECOND,
            "For their decision or as an audit; those with no room; and those past the deadline.",
            {
                "{{why}}": rate("reviews_total", "why"),
                "declined": rate("declined_reviews_total"),
                "expired": rate("expired_reviews_total"),
            },
        ),
    ],
    "Quality": [
        graph(
            "Accuracy over time",
            SHARE,
            "How often the predicted class was right, and how often the model expected it to be.",
            {
                "realised": ACCURACY,
                "expected": ratio("calibration_confidence", "calibration_labels"),
            },
        ),
        graph(
            "Precision",
            SHARE,
            "Of the predictions of each class, the share that was right.",
            {"{{class}}": ratio("class_hits", "class_predictions", "class")},
        ),
        graph(
            "Recall",
            SHARE,
            "Of the events of each class, the share that was found.",
            {"{{class}}": ratio("class_hits", "class_labels", "class")},
        ),
        graph(
            "Loss",
            "none",
            "Cost per decision. Realised far above expected means overconfidence or a drift.",
            {
                "realised": mean_loss("realised_loss"),
                "expected": mean_loss("expected_loss"),
                "had it acted on the most probable class": mean_loss("most_probable_loss"),
            },
        ),
        graph(
            "Loss of two models",
            "none",
            "Realised cost per decision, beside a shadow's. For a closed loop, see its own row.",
            {"$model": LOSS, "$against": LOSS.replace("$model", "$against")},
        ),
        graph(
            "Calibration",
            SHARE,
            "Accuracy less confidence, in ten bins of confidence. Below zero is overconfident.",
            {
                "mean size of the gap": f"sum(abs({GAPS})) / {rate('calibration_labels_total')}",
                "up to {{bin}}": f"({GAPS}) / ({rate('calibration_labels_total', 'bin')} > 0)",
            },
        ),
        graph(
            "Log loss",
            "none",
            "In nats per label. It punishes confident mistakes.",
            {"log loss": ratio("log_loss", "calibration_labels")},
        ),
    ],
    "Closed loop": [
        verdict(
            "The other model is",
            "A shadow beside the live decisions, over the events whose window has ended.",
            f"({DIFFERENCE['low']} > bool 0) - ({DIFFERENCE['high']} < bool 0)",
        ).span(8),
        figure(
            "Events that cannot be compared",
            SHARE,
            "The share on which the two differ and no label can come. [explore] lowers it.",
            DIFFERENCE["unknown"],
        ).span(8),
        figure(
            "Cost of exploring",
            "none",
            "For each decision: what the explored ones cost beyond those that they replaced.",
            estimate("exploring")["mean"],
        ).span(8),
        graph(
            "Estimated loss",
            "none",
            "For each decision, with its 95% interval, which spans whatever no label can show.",
            {f"$model, {name}": OWN[name] for name in ("low", "mean", "high")},
        ),
        graph(
            "Estimated loss of the other model",
            "none",
            "The same, had its decisions been served.",
            {f"$against, {name}": OTHER[name] for name in ("low", "mean", "high")},
        ),
        graph(
            "Explored and assumed",
            PER_SECOND,
            "Decisions that were explored, and labels that were assumed.",
            {"explored": rate("explored_decisions_total"), "assumed": rate("assumed_labels_total")},
        ),
    ],
    "Feedback": [
        graph(
            "Labels",
            PER_SECOND,
            "New labels, and feedback that changed, withdrew or repeated one.",
            {
                "{{outcome}}": rate(
                    "events_total", "outcome", 'outcome=~"learned|corrected|retracted|repeated"'
                )
            },
        ),
        graph(
            "Label delay",
            "s",
            "From a scored event to its first label. Keep the feedback window well above it.",
            {
                "median": quantile(0.5, "label_delay_seconds"),
                "95th percentile": quantile(0.95, "label_delay_seconds"),
            },
        ),
        graph(
            "Feedback without an event",
            "short",
            "Ids whose feedback is waiting, and feedback that gave up within the averaging window.",
            {
                "waiting": agreed("waiting_feedback"),
                "unmatched": "sum(increase({}[$window]))".format(
                    series("rejects_total", 'reason="unmatched_feedback"')
                ),
            },
        ),
        graph(
            "Suspect labelers",
            "short",
            "Labelers whose latest labels seem inverted or random. `streamnb labelers` names them.",
            {"suspect": agreed("suspect_labelers")},
        ),
    ],
    "Drift and model size": [
        graph(
            "Unseen tokens and values",
            SHARE,
            "The share of what scored events held that the model had never seen.",
            {"{{feature}}": ratio("feature_unseen", "feature_lookups", "feature")},
        ),
        graph(
            "Missing fields",
            SHARE,
            "The share of scored events that lacked each feature.",
            {"{{feature}}": share_of_decisions("feature_missing", "feature")},
        ),
        graph(
            "Vocabulary",
            "short",
            "Distinct tokens or values held, and how many were ever dropped as rare or decayed.",
            {
                "{{feature}}": agreed("vocabulary_size", "feature"),
                "{{feature}}, dropped": agreed("vocabulary_pruned", "feature"),
            },
        ),
        graph(
            "Labels held",
            "short",
            "Labels in the model by class, however far they have decayed.",
            {"{{class}}": agreed("model_labels", "class")},
            stack=True,
        ),
        graph(
            "Ledger",
            "short",
            "Ids that wait, up to max_events; that are kept, up to max_kept; and past undoing.",
            {
                "waiting": f"{agreed('ledger_size')} - {agreed('kept_events')}",
                "kept": agreed("kept_events"),
                "receipts": agreed("receipts"),
            },
        ),
        graph(
            "Store memory",
            "bytes",
            "The whole store, with any other models in it. At the limit, workers wait.",
            {"used": agreed("store_used_bytes"), "limit": agreed("store_limit_bytes")},
        ),
    ],
}


def render() -> str:
    board = dashboard.Dashboard("streamnb").uid("streamnb").tags(["streamnb"])
    board.time("now-15m", "now").refresh("10s").tooltip(DashboardCursorSync.CROSSHAIR)
    board.with_variable(
        dashboard.DatasourceVariable("datasource").label("Source").type("prometheus")
    )
    for name, label in (("model", "Model"), ("against", "Compare with")):
        board.with_variable(
            dashboard.QueryVariable(name)
            .label(label)
            .datasource(SOURCE)
            .query("label_values(streamnb_model_version, model)")
            .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        )
    board.with_variable(
        dashboard.CustomVariable("window")
        .label("Average over")
        .values("1m,5m,30m,3h,1d")
        .current(VariableOption(selected=True, text="1m", value="1m"))
    )
    ids = count(1)
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            board.with_panel(panel.id(next(ids)))
    return json.dumps(board.build(), cls=JSONEncoder, indent=2, sort_keys=True) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(render(), encoding="utf-8")
