"""Writes the pages in reference/ from the code. Run `make docs`."""

import ast
import inspect
import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import typer
from msgspec import Struct
from pydantic import SecretStr

from streamnb import cli
from streamnb.config import Config
from streamnb.evaluation.scores import Scores
from streamnb.events import rejects
from streamnb.ledger.history import History
from streamnb.ledger.labelers import Labeler
from streamnb.model.analysis.explanation import Explanation
from streamnb.model.analysis.information import Overview
from streamnb.model.likelihoods import TYPES, module_of
from streamnb.model.spec import EventCost
from streamnb.monitoring import metrics, protocol
from streamnb.options import FeatureSpec, Options
from streamnb.transports.kafka.settings import DEFAULTS
from streamnb.worker.messages import Prediction

FOLDER = Path(__file__).parent / "reference"
NOTICE = "<!-- `make docs` writes this page from the code. Edit the code, not the page. -->"


def table(header: str, rows: Iterable[Iterable[str]]) -> str:
    names = header.split(", ")
    lines = (
        [cell.replace("|", r"\|") for cell in row] for row in (names, ["---"] * len(names), *rows)
    )
    return "\n".join(" ".join(f"| {' | '.join(line)} |".split()) for line in lines)


def merged(rows: Iterable[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    """Neighbouring rows that have nothing but a name share one."""
    for is_told, group in groupby(rows, key=lambda row: any(row[1:])):
        run = list(group)
        yield from run if is_told else [(", ".join(row[0] for row in run), *run[0][1:])]


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def summary(documented: Any) -> str:
    """The first paragraph of a docstring, on one line."""
    return " ".join(documented.__doc__.split("\n\n")[0].split())


def field_docs(kind: type) -> dict[str, str]:
    """The docstring below each field. Python does not keep these, so the source is read."""
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("streamnb."):
            [definition] = ast.parse(inspect.getsource(base)).body
            for field, below in pairwise(definition.body):
                if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                    found[field.target.id] = " ".join(below.value.value.split())
    return found


def parts(annotation: Any) -> Iterator[Any]:
    """A type, and all that it is made of."""
    yield annotation
    for part in get_args(annotation):
        yield from parts(part)


def subclasses(annotation: Any, base: type) -> list[Any]:
    return [one for one in parts(annotation) if base in getattr(one, "__mro__", ())]


def choices(annotation: Any) -> str:
    literals = (one for one in parts(annotation) if get_origin(one) is Literal)
    values = [json.dumps(value) for one in literals for value in get_args(one)]
    return f"Values: {code(values)}." if values else ""


def commented(module: Any, name: str) -> list[tuple[str, str]]:
    """The values of a `Literal`, each with the comment on its line."""
    source = inspect.getsource(module)
    values = get_args(getattr(module, name))
    return [(f"`{value}`", re.search(rf'"{value}",  # (.+)', source)[1]) for value in values]


def default(name: str, field: Any) -> str:
    if field.is_required():
        return "required"
    value = field.default
    if isinstance(value, SecretStr):
        value = value.get_secret_value()
    if name == "window":
        value = f"{value / 86_400:g}d"
    return "" if value in (None, [], {}) else f"`{json.dumps(value)}`"


def bounds(field: Any) -> str:
    """A number's range, unless its upper limit is only there to keep sums finite."""
    if subclasses(field.annotation, dict):
        return ""
    rules = [*field.metadata]
    rules += [rule for one in parts(field.annotation) for rule in getattr(one, "metadata", ())]
    given = {
        key: getattr(rule, key) for rule in rules for key in ("ge", "le") if hasattr(rule, key)
    }
    is_range = len(given) == 2 and given["le"] < 1e9
    return f"From {given['ge']:,} to {given['le']:,}." if is_range else ""


def keys(section: type[Options], leaving_out: Iterable[str] = ()) -> str:
    docs, rows = field_docs(section), []
    fields = {name: one for name, one in section.model_fields.items() if name not in leaving_out}
    # The keys for TLS are inherited, and so would come first.
    for name, field in sorted(fields.items(), key=lambda item: item[0].startswith("ssl_")):
        if name.removesuffix("_file") in fields.keys() - {name}:
            continue
        names = [field.alias or name, *fields.keys() & {f"{name}_file"}]
        told = docs.get(name), choices(field.annotation), bounds(field)
        rows.append((code(names), default(name, field), " ".join(filter(None, told))))
    return table("Key, Default, Meaning", merged(rows)) if rows else ""


def configuration() -> Iterator[str]:
    yield (
        "streamnb reads `streamnb.toml`, or the file that `-c` names. Only `[features]` is "
        "required. Paths start at the config's folder, and a duration is a number with `s`, `m`, "
        "`h` or `d`. A secret can come from a file, through its key that ends in `_file`."
    )
    yield (
        "A variable `STREAMNB_SECTION__KEY` wins over the file, as in `STREAMNB_STORE__URL` or "
        "`STREAMNB_FEATURES__MEMO__ALPHA`. Its lists and tables are JSON. Servers, topics and "
        "review actions may also be separated by commas."
    )
    yield "## `[features]`"
    yield 'Each line is `name = "type"`, or `name = {type = "...", ...}` with options.'
    yield keys(FeatureSpec)
    yield "[How it works](../how-it-works.md) explains `alpha`, `m`, `p`, `variance` and views."
    for name in TYPES:
        module = module_of(name)
        views = f" Its views are {code(module.Spec.offers)}." if module.Spec.offers else ""
        yield from (f"### `{name}`", " ".join(module.__doc__.split()) + views)
        yield keys(module.Spec, leaving_out=FeatureSpec.model_fields)
    yield "## `[loss]`"
    yield "Each line is `action = {class = cost}` or `action = cost`: see [costs](../costs.md)."
    yield from (summary(EventCost), keys(EventCost))
    for name, field in Config.model_fields.items():
        if name not in ("features", "loss", "inputs"):
            [section] = subclasses(field.annotation, Options)
            yield from (f"## `[{name}]`", summary(section), keys(section))
    yield "## `[kafka.settings]`"
    yield "These defaults differ from the clients' own."
    yield table("Setting, Default", ((f"`{key}`", value) for key, value in DEFAULTS.items()))


def flags(name: str) -> list[tuple[str, str]]:
    app = typer.Typer(add_completion=False)
    app.command()(cli.command(name))
    rows = []
    for one in typer.main.get_command(app).params:
        spellings = [spelling for spelling in one.opts if spelling.startswith("-")]
        usage = " ".join(filter(None, [", ".join(spellings), one.metavar]))
        rows.append((f"`{usage}`", one.help + f" Default: `{one.default}`." * bool(one.default)))
    return rows


def commands() -> Iterator[str]:
    yield (
        "Results go to standard output, and all else to standard error. The exit status is 0 on "
        "success, even if some records were rejected; 1 on failure, which includes every record "
        "being rejected, and labels that were out of reach; and 2 on bad usage or config. "
        "`streamnb --version` gives the version, and every command takes `--help`."
    )
    each = {name: flags(name) for name in cli._COMMANDS}
    groups = {
        "choosing the config": [row for row in each["recover"] if row in each["evaluate"]],
        "reading a file": [row for row in each["init"] if row in each["run"]],
    }
    for name, rows in each.items():
        taken = {title: group for title, group in groups.items() if set(group) <= set(rows)}
        own = [row for row in rows if not any(row in group for group in taken.values())]
        links = " and ".join(f"[{title}](#{title.replace(' ', '-')})" for title in taken)
        yield f"## `streamnb {name}`"
        yield cli._COMMANDS[name] + f" It takes the flags for {links}." * bool(links)
        yield table("Flag, Meaning", own) if own else ""
    for title, group in groups.items():
        yield from (f"## {title.capitalize()}", table("Flag, Meaning", group))


def measures() -> Iterator[str]:
    yield (
        "Every metric also has the label `model`. [Monitoring](../operations.md#monitoring) says "
        "where they are served, and how to add them up."
    )
    for title, suffix, family in (
        ("Counters", "_total", metrics.COUNTERS),
        ("Histograms", "", metrics.HISTOGRAMS),
        ("Gauges", "", metrics.GAUGES),
    ):
        rows = (
            (f"`streamnb_{name}{suffix}`", code(labels), text)
            for name, (text, *labels) in family.items()
        )
        yield from (f"## {title}", table("Metric, Labels, Meaning", rows))
    yield from ("## Outcomes", table("`outcome`, Meaning", commented(protocol, "Outcome")))
    yield from ("## Stages", table("`stage`, Covers", commented(protocol, "Stage")))
    yield "## Other labels"
    values = {
        "part": code(metrics.PARTS),
        "why": "`decision`, `novel`, `audit`",
        "reason": "Those of [dead letters](output.md#dead-letters)",
        "of": code(metrics.LOSSES),
        "bin": "The upper edge of a tenth, from `0.1` to `1.0`",
        "class": "Empty for none, and past the first 1,000 that a worker meets",
        "truth": f"A class. The series go once a worker has met over {metrics.CONFUSION_CLASSES}",
        "quantity": code(get_args(metrics.Quantity)),
        "sum": code(get_args(metrics.Summand)),
    }
    yield table("Label, Values", ((f"`{name}`", told) for name, told in values.items()))
    yield (
        "An estimate's mean is (`cost` − `gain`) / `events`. Its interval reaches "
        "1.96 · √`variance` / `events` either way, and `below` / `events` and `above` / `events` "
        "further. `unknown` / `events` is the share whose label would matter, and could not come."
    )


def json_fields(kind: type, path: str, seen: dict[type, str]) -> Iterator[tuple[str, str]]:
    """A row for each field, with those of an inner object below it where that first occurs."""
    docs = field_docs(kind)
    for name, annotation in get_type_hints(kind).items():
        inner = next(iter(subclasses(annotation, Struct) + subclasses(annotation, tuple)), None)
        inner = inner if hasattr(inner, "__match_args__") else None
        told = [docs.get(name) or (inner and summary(inner)), choices(annotation)]
        if inner in seen:
            told.append(f"It has the fields of `{seen[inner]}`.")
        yield f"`{path}{name}`", " ".join(filter(None, told))
        if inner and inner not in seen:
            seen[inner] = own = path + name + {list: "[]", dict: ".NAME"}.get(outer(annotation), "")
            yield from json_fields(inner, f"{own}.", seen)


def outer(annotation: Any) -> Any:
    return next(
        (get_origin(one) for one in parts(annotation) if get_origin(one) in (list, dict)), 0
    )


def output() -> Iterator[str]:
    yield "Later releases may add fields to any of these, and reasons to those of dead letters."
    for title, kind in {
        "Predictions": Prediction,
        "`explain --json`": Explanation,
        "`evaluate --json`": Scores,
        "`inspect --json`": Overview,
        "`history --json`": History,
        "`labelers --json`": Labeler,
    }.items():
        yield from (f"## {title}", summary(kind))
        yield table("Field, Meaning", merged(json_fields(kind, "", {})))
    yield from ("## Dead letters", table("`reason`, The record", commented(rejects, "Reason")))


def render() -> dict[str, str]:
    """The text of each page, by the name of its file."""
    pages = {
        "Configuration": configuration(),
        "Commands": commands(),
        "Metrics": measures(),
        "Output": output(),
    }
    return {
        f"{title.lower()}.md": "\n\n".join([NOTICE, f"# {title}", *filter(None, blocks)]) + "\n"
        for title, blocks in pages.items()
    }


if __name__ == "__main__":
    for name, text in render().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
