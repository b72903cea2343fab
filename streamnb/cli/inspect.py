"""`streamnb inspect`: what the stored model has learned."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from streamnb.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    StoreOption,
    configure,
    counted,
    say,
)
from streamnb.cli.printing import print_json, print_lines, table

if TYPE_CHECKING:
    from streamnb.model.analysis.information import FeatureSummary


def command(
    as_json: JsonOption = False,
    config_path: ConfigOption = DEFAULT_CONFIG,
    store_url: StoreOption = None,
) -> None:
    """Show what was learned: classes, features and telling tokens."""
    from streamnb.model.analysis.information import entropy, summarise
    from streamnb.replica.replica import stored_model

    config = configure(config_path, store_url)
    replica = stored_model(config)
    name, held = config.model.name, replica.model.classes
    classes = dict(zip(held.listed, held.labels[held.order].tolist(), strict=True))
    features, bits = summarise(replica.model), entropy(held.weights)
    status = "warming_up" if held.warming_up else "ok"
    if as_json:
        head = {"model": name, "model_epoch": replica.epoch or None, "model_version": held.version}
        body = {"status": status, "classes": classes, "class_entropy": bits, "features": features}
        print_json([head | body], indent=2)
    else:
        labels = counted(sum(classes.values()), "label")
        title = f"The model {name} is at version {held.version:,}, with {labels} ({status})."
        print_lines([title, *(_tables(classes, features, bits) if any(classes.values()) else ())])
    if replica.head is None:
        say(f"{replica.store.name} holds no such model yet; `streamnb run` starts it.")


def _tables(
    classes: dict[str, int], features: "dict[str, FeatureSummary]", bits: float
) -> Iterator[str]:
    labels = sum(classes.values())
    shares = ((name, f"{count:,}", f"{count / labels:.1%}") for name, count in classes.items())
    yield ""
    yield from table([("class", "labels", "share"), *shares], "<>>")
    rows = [("feature", "type", "size", "bits", "")]
    for name, feature in features.items():
        told = feature.mutual_information
        bar = "█" * round(20 * (told or 0) / (bits or 1))
        figure = "-" if told is None else f"{told:.3f}"
        rows.append((name, feature.type, f"{feature.size:,}", figure, bar))
    yield ""
    yield from table(rows, "<<>><")
    yield f"Bits are mutual information with the class, of which there are {bits:.3f} to tell."
    for name, feature in features.items():
        if feature.top_tokens:
            tokens = ((label, ", ".join(top)) for label, top in feature.top_tokens.items())
            yield ""
            yield from table([("class", f"most telling tokens of {name}"), *tokens], "<<")
