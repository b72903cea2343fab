"""`init` and `evaluate`: a config for a file of labelled events, and how well it does on them."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from streamnb.cli.options import AsJson, LabelledEvents, Setup, option, switch
from streamnb.cli.printing import print_result, progress_bar, say, table
from streamnb.config import Config
from streamnb.errors import ConfigError, counted, quote
from streamnb.evaluation import Dataset, Evaluation, cross_validate, hold_out, prequential
from streamnb.evaluation.backtest import backtest
from streamnb.evaluation.comparison import compare
from streamnb.evaluation.figures import amount, percent
from streamnb.evaluation.verdict import verdict
from streamnb.inference import propose, render
from streamnb.transports.files import ReadOptions, output

_MATRIX_CLASSES, _ROWS, _TITLE = 6, 10, b"streamnb evaluate</title>"


def init(
    file: LabelledEvents,
    reading: ReadOptions,
    label: Annotated[
        str | None, option("FIELD", "The field that holds the class, if it is not `label`.")
    ] = None,
) -> None:
    if reading.topic:
        raise ConfigError("--as needs a config, and `init` reads none")
    output.refuse_overwrite("-", [file])
    with progress_bar() as progress:
        proposal = propose(file, label, reading, progress)
    with output.atomic_write("-") as stdout:
        stdout.write(render(proposal).encode())

    identity = f"the id is {quote(proposal.id)}" if proposal.id else "no id"
    say(
        f"{proposal.records:,} records, {len(proposal.classes):,} classes, "
        f"{len(proposal.features):,} feature(s); {identity}."
    )
    for check in proposal.checks:
        say(f"Check ({check.kind}): {check.message}")
    for column in (column for column in proposal.left_out if not column.leaks):
        say(f"Left out {quote(column.name)}: {column.why}.")
    for warning in proposal.warnings:
        say(f"Warning: {warning}.")
    if proposal.flags:
        say(f"Give `evaluate` and `run` the same flags for this file: {proposal.flags}")


def evaluate(
    file: LabelledEvents,
    reading: ReadOptions,
    setup: Setup,
    batch: Annotated[
        int | None, option("N", "Learn N at a time (default: 4% so far).", min=1)
    ] = None,
    delay: Annotated[int, option("N", "Labels come N events late.", min=0, show_default=False)] = 0,
    folds: Annotated[int | None, option("K", "Cross-validate instead.", min=2)] = None,
    test: Annotated[Path | None, option("FILE", "Learn all, then predict this file.")] = None,
    closed_loop: Annotated[bool, switch("--backtest", "Let labels depend on decisions.")] = False,
    against: Annotated[Path | None, option("OTHER.toml", "Compare with this config.")] = None,
    as_json: AsJson = False,
    report: Annotated[Path | None, option("PAGE.html", "Also write charts to a page.")] = None,
) -> None:
    _check_choices(file, test, against, sum(map(bool, (batch or delay, folds, test, closed_loop))))
    other = Setup(against, setup.store_url).config.for_files(reading.topic) if against else None
    config = setup.config.for_files(reading.topic)
    inputs = [file, test, against, *setup.files]
    for written in (report, "-"):
        output.refuse_overwrite(written, inputs)
    if report:
        output.refuse_shared([report, "-"])
        output.refuse_unwritable(report)
        output.refuse_other_kind(report, "a report", lambda page: _TITLE in page)

    def evaluated(config: Config, shadow: tuple[str, Config] | None = None) -> Evaluation:
        with progress_bar() as progress:
            files = [Dataset(path, config, reading, progress) for path in (file, test) if path]
            files[-1].keeps_losses = other is not None
            if closed_loop:
                return backtest(files[0], progress, shadow)
            if folds:
                return cross_validate(files[0], folds, progress)
            return hold_out(*files) if test else prequential(files[0], batch, delay)

    evaluation = evaluated(config, (str(against), other) if other else None)
    if other:
        compare(evaluation, evaluated(other), str(against))
    scores, judged = evaluation.scores, verdict(evaluation)
    scores.verdict, scores.next_step = f"{judged.headline} {judged.reason}", judged.next_step

    lines = [*_overall(evaluation), "", *_by_class(evaluation), ""]
    lines += [*textwrap.wrap(scores.verdict, 100), f"Next: {scores.next_step}"]
    print_result(scores, lines, as_json=as_json)
    for note in scores.notes:
        say(note)
    if report:
        from streamnb.evaluation.report import render

        with output.atomic_write(report) as page:
            page.write(render(evaluation, str(setup.path)).encode())
        say(f"The report is in {report}.")


def _check_choices(file: Path, test: Path | None, against: Path | None, ways: int) -> None:
    if ways > 1:
        raise ConfigError(
            "choose one way to evaluate: --batch and --delay, --folds, --test or --backtest"
        )
    if str(file) == str(test) == "-":
        raise ConfigError("standard input cannot be both FILE and --test")
    if against and "-" in (str(file), str(test)):
        raise ConfigError("--against reads the events twice, so they must be in a file")


def _overall(evaluation: Evaluation) -> Iterator[str]:
    scores, other = evaluation.scores, evaluation.scores.against
    yield f"{counted(scores.events, 'event')} of {evaluation.files[-1].name}: {evaluation.method}"
    yield ""
    rows = ((name, percent(share), amount(loss)) for name, share, loss in evaluation.standings())
    yield from table([("", "accuracy", "mean loss"), *rows], "<>>")
    yield ""
    yield f"Log loss {amount(scores.log_loss)}, calibration error {scores.calibration_error:.4f}."
    if scores.auc is not None:
        yield f"AUC {scores.auc:.4f}, average precision {scores.average_precision:.4f}."
    if other:
        yield f"Log loss of {other.config}: {amount(other.log_loss)}."
        yield other.verdict
    for name, rival in scores.rivals.items():
        yield f"Log loss of {name}: {amount(rival.log_loss)}."
    if evaluation.has_costs:
        shares = (f"{action} {n / scores.events:.1%}" for action, n in scores.decisions.items())
        yield f"Decisions: {', '.join(shares)}."
    for question, answer in scores.backtest.answers().items() if scores.backtest else ():
        yield from ("", question, *(f"  {line}" for line in textwrap.wrap(answer, 98)))
    if worst := scores.worst_tenants:
        head = "tenants that fare worst", "events", "accuracy", "mean loss"
        own = ((t.tenant, f"{t.events:,}", percent(t.accuracy), amount(t.mean_loss)) for t in worst)
        yield from ("", *table([head, *own], "<>>>"))


def _by_class(evaluation: Evaluation) -> Iterator[str]:
    per_class, confusion = evaluation.scores.per_class, evaluation.scores.confusion
    shown = list(per_class)
    columns = shown if len(shown) <= _MATRIX_CLASSES else []
    if len(shown) > 2 * _ROWS:
        yield f"The weakest {_ROWS} of {len(shown):,} classes (--json and --report have all):"
        shown = [name for name, one, *_ in evaluation.ranked()[:_ROWS] if one.events]
    rows = [["class", "events", "precision", "recall", "F1", *(f"as {name}" for name in columns)]]
    for name in shown:
        one = per_class[name]
        shares = map(percent, (one.precision, one.recall, one.f1))
        counts = (f"{confusion[name][predicted]:,}" for predicted in columns)
        rows.append([name, f"{one.events:,}", *shares, *counts])
    yield from table(rows, "<>>>>" + ">" * len(columns))
    mistakes, tied = evaluation.commonest_mistakes()
    if mistakes and not columns:
        yield ""
        cells = ((truth, predicted, f"{count:,}") for truth, predicted, count in mistakes)
        yield from table([("commonest mistakes", "predicted as", "events"), *cells], "<<>")
        yield from [f"{tied:,} more are as common as the last."] if tied else ()
