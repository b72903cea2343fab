"""`streamnb inspect`: what the stored model has learned."""

from collections.abc import Iterator

from streamnb.cli.options import ConfigFile, JsonOption, TenantOption, reads_config, tenant_of
from streamnb.cli.printing import counted, print_json, print_lines, say, table
from streamnb.errors import quote
from streamnb.model.analysis.information import FeatureSummary, Weight, overview
from streamnb.replica.replica import stored_model


@reads_config
def command(
    config_file: ConfigFile, as_json: JsonOption = False, tenant: TenantOption = None
) -> None:
    config = config_file.load()
    tenant, replica = tenant_of(config, tenant), stored_model(config)
    told = overview(replica.model, replica.epoch, tenant)
    if as_json:
        print_json([told], indent=2)
    else:
        labels = f"{counted(sum(told.classes.values()), 'label')} ({told.status})"
        print_lines(
            [f"The model {told.model} is at version {told.model_version:,}, with {labels}."]
        )
        if tenant:
            print_lines([f"These are the own labels of {quote(tenant)}."])
        elif told.tenants is not None:
            print_lines([f"This is what its {counted(told.tenants, 'tenant')} share."])
        if any(told.classes.values()):
            print_lines(_tables(told.classes, told.features, told.class_entropy))
            print_lines(_weights(told.weights) if told.weights else ())
    if replica.head is None:
        say(f"{replica.store.name} holds no such model yet; `streamnb run` starts it.")


def _tables(
    classes: dict[str, int], features: dict[str, FeatureSummary], bits: float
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
    if old := [name for name, feature in features.items() if feature.text_rules]:
        yield (
            f"Trained in format 1, and still cut into tokens by its rules: {', '.join(old)}. "
            "A feature with a new name gets today's."
        )
    for name, feature in features.items():
        if feature.top_tokens:
            tokens = ((label, ", ".join(top)) for label, top in feature.top_tokens.items())
            yield ""
            yield from table([("class", f"top tokens of {name}"), *tokens], "<<")


def _weights(weights: list[Weight]) -> Iterator[str]:
    rows = ((one.feature or "", one.view, f"{one.weight:+.3f}") for one in weights)
    yield ""
    yield from table([("feature", "term", "weight"), *rows], "<<>")
