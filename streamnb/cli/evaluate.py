"""`streamnb evaluate`: how well a config does on labelled events."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from streamnb.cli.options import ConfigFile, JsonOption, reads_config
from streamnb.cli.printing import counted, print_json, print_lines, say, table
from streamnb.cli.reading import progress_bar, reads_files
from streamnb.config import Config
from streamnb.errors import ConfigError
from streamnb.evaluation import Dataset, Evaluation, cross_validate, hold_out, prequential
from streamnb.evaluation.backtest import backtest
from streamnb.evaluation.comparison import compare
from streamnb.evaluation.figures import amount, percent
from streamnb.evaluation.verdict import verdict
from streamnb.transports.files import ReadOptions, output

_MATRIX_CLASSES, _ROWS, _TITLE = 6, 10, b"streamnb evaluate</title>"


def _option(metavar: str, text: str, least: int | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, min=least, show_default=False)


@reads_files
@reads_config
def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Labelled events; - for stdin.")],
    reading: ReadOptions,
    config_file: ConfigFile,
    batch: Annotated[int | None, _option("N", "Learn N at a time (default: 4% so far).", 1)] = None,
    delay: Annotated[int, _option("N", "Labels come N events late.", 0)] = 0,
    folds: Annotated[int | None, _option("K", "Cross-validate instead.", 2)] = None,
    test: Annotated[Path | None, _option("FILE", "Learn all, then predict this file.")] = None,
    closed_loop: Annotated[
        bool, typer.Option("--backtest", help="Let labels depend on decisions.")
    ] = False,
    against: Annotated[Path | None, _option("OTHER.toml", "Compare with this config.")] = None,
    as_json: JsonOption = False,
    report: Annotated[Path | None, _option("PAGE.html", "Also write charts to a page.")] = None,
) -> None:
    _check_choices(file, test, against, sum(map(bool, (batch or delay, folds, test, closed_loop))))
    url = config_file.store_url
    other = ConfigFile(against, url).load().for_files(reading.topic) if against else None
    config = config_file.load().for_files(reading.topic)
    inputs = [file, test, against, config_file.path, *config.store_files]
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

    if as_json:
        print_json([scores], indent=2)
    else:
        print_lines([*_overall(evaluation), "", *_by_class(evaluation), ""])
        print_lines([*textwrap.wrap(scores.verdict, 100), f"Next: {scores.next_step}"])
    for note in scores.notes:
        say(note)
    if report:
        from streamnb.evaluation.report import render

        with output.atomic_write(report) as page:
            page.write(render(evaluation, str(config_file.path)).encode())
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
    scores = evaluation.scores
    constant, repeat = scores.baselines.best_constant, scores.baselines.repeat_last_label
    rows: list[tuple[str, float | None, float | None]] = [
        ("the model", scores.accuracy, scores.mean_loss),
        ("  as it expected", scores.expected_accuracy, scores.expected_loss),
    ]
    if other := scores.against:
        rows.append((other.config, other.accuracy, other.mean_loss))
    rows += [(name, rival.accuracy, rival.mean_loss) for name, rival in scores.rivals.items()]
    if evaluation.has_costs:  # The best action need not be the commonest class, or a class at all.
        rows += [
            ("  acting on the most probable class", None, scores.most_probable_loss),
            (f"always deciding {constant.action}", None, constant.mean_loss),
            ("always predicting the commonest class", constant.accuracy, None),
        ]
    else:
        rows.append((f"always predicting {constant.action}", constant.accuracy, constant.mean_loss))
    rows.append(("repeating the last label", repeat.accuracy, repeat.mean_loss))
    yield f"{counted(scores.events, 'event')} of {evaluation.files[-1].name}: {evaluation.method}"
    yield ""
    cells = ((name, percent(accuracy), amount(loss)) for name, accuracy, loss in rows)
    yield from table([("", "accuracy", "mean loss"), *cells], "<>>")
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
        yield from (
            "",
            question,
            *textwrap.wrap(answer, 100, initial_indent="  ", subsequent_indent="  "),
        )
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
