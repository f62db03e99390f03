"""A run's results, its versions and what ``inspect`` found, as text for a terminal or for Prefect."""

import shlex
from collections.abc import Iterator
from typing import Any

from featcore import _files
from featcore._base import ErrorWithFields
from featflows._text import literal, printable
from featpipe._report import changes, figures, recommendation, rejection, row_name, scored_rows, sweep_table
from featpipe._storage import MODEL, REPORT, VERSIONS


def as_lines(description: dict[str, Any]) -> Iterator[str]:
    for key, value in description.items():
        if value not in ([], {}):
            yield f"{key.replace('_', ' '):<14}{_shown(value)}"


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        # Lists of files are counted here; --json has them whole.
        counted = {
            key: len(inner) if key in ("files", "skipped", "columns") and isinstance(inner, list) else inner
            for key, inner in value.items()
        }
        return ", ".join(f"{key} {_shown(inner)}" for key, inner in counted.items())
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " ".join(value)
    return f"{value:.4g}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def summary(metrics: dict[str, Any]) -> str:
    scores = metrics["held_out"]
    explained, source = scores["explained_variance"], metrics["source"]
    size = f"{source['samples']:,} samples" if "samples" in source else f"{source['rows']:,} rows"
    return (
        f"{metrics['atoms']:,} atoms from {size}; {metrics['unused_atoms']:,} are unused.\n"
        f"On {scores['rows']:,} {scored_rows(metrics)}: "
        f"{scores['mean_nonzeros']:.1f} non-zeros a {row_name(metrics)}, squared error {scores['squared_error']:.4g}"
        + ("." if explained is None else f", {explained:.1%} of the variance explained.")
        + "".join(f"\n{name}: {printable(text)}." for name, text in changes(metrics).items())
        + "".join(f"\nAdvice: {printable(text)}" for text in metrics["advice"])
    )


def as_markdown(output: str, metrics: dict[str, Any]) -> str:
    """Render the top of the report."""
    table = [f"| {name} | {value} |" for name, value in figures(metrics).items()]
    table += [f"| {name} | {literal(text).replace('|', '¦')} |" for name, text in changes(metrics).items()]
    table += [f"| Seconds: {stage} | {seconds:,.1f} |" for stage, seconds in metrics["seconds"].items()]
    advice = [f"- {literal(text)}" for text in metrics["warnings"] + metrics["advice"]]
    lines = [f"| Version {metrics['version']} | {metrics['model']} |", "|---|---|", *table, "", *advice, ""]
    return "\n".join(
        [*lines, f"The whole report is {literal(_files.join(output, VERSIONS, metrics['version'], REPORT))}"]
    )


def outcome(output: str, metrics: dict[str, Any]) -> str:
    """Word a run's last line. A failed gate gets one for each reason, and one that says what to do."""
    number, news = metrics["version"], "Nothing is new: " * ("unchanged" in metrics)
    more = []
    if rejection(metrics):
        first, *others = metrics["gate"]["reasons"]
        text = f"{news}version {number} failed the gate, and is not published: {first}."
        more = [f"Also, {reason}." for reason in others]
        more += [f"Its report is {_files.join(output, VERSIONS, number, REPORT)}"]
        more += [f"To publish it all the same, run: {shlex.join(['featcore', 'rollback', output, str(number)])}"]
    elif news:
        text = f"{news}version {number} is from the same data and settings"
        text += f", and was rolled back to version {metrics['current']}" * (metrics["current"] != number)
    else:
        text = f"version {number} is published. The model is {output}/{MODEL}, and its report is {output}/{REPORT}"
    return "\n".join(map(printable, [text[0].upper() + text[1:], *more]))


class GateRejectedError(ErrorWithFields):
    """Says that the model of these ``metrics`` failed the gate, and is not published to ``output``."""

    def __init__(self, output: str, metrics: dict[str, Any]) -> None:
        super().__init__(output, metrics)
        self.output, self.metrics = output, metrics

    def __str__(self) -> str:
        return outcome(self.output, self.metrics)


def as_table(versions: list[dict[str, Any]]) -> Iterator[str]:
    rows = [["version", "finished", "model", "rows", "error", "non-zeros", ""]]
    for each in versions:
        metrics, notes = each["metrics"], ["current"] * each["current"] + ["failed the gate"] * (not each["passed"])
        notes += ["rolled back"] * each["rolled_back"] + ["warned"] * bool(metrics.get("warnings"))
        notes += [f"from version {each['started_from']}"] * bool(each["started_from"])
        scores = metrics.get("held_out", {})
        numbers = metrics.get("source", {}).get("rows"), scores.get("squared_error"), scores.get("mean_nonzeros")
        cells = [each["version"], each["finished"], each["model"], *("-" if n is None else n for n in numbers)]
        rows.append([printable(_shown(cell)) for cell in (*cells, ", ".join(notes))])
    return aligned(rows)


def aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def damage_lines(found: list[dict[str, Any]]) -> list[str]:
    """Word what ``verify`` found, a line each."""
    lines = [
        f"Version {each['version']}: " * bool(each["version"]) + "{path} {reason}; {remedy}".format(**each)
        for each in found
    ]
    return [printable(line) for line in lines] or ["Nothing is damaged"]


def sweep_lines(results: dict[str, Any]) -> list[str]:
    trials = results["trials"]
    table = aligned([list(map(printable, row)) for row in sweep_table(trials)])
    lines = [recommendation(trials), f"The page is {results['page']}"]
    if chosen := results["recommended"]:
        lines[1] = f"Its model is {chosen['file']}, and the page is {results['page']}"
        lines += ["Nothing is published. To publish such a model, set these values in the run file and run it."]
    return [*table, "", *map(printable, lines)]


def sweep_as_markdown(results: dict[str, Any]) -> str:
    rows = [[cell and literal(cell).replace("|", "¦") for cell in row] for row in sweep_table(results["trials"])]
    table = [f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])]
    advice = literal(recommendation(results["trials"]))
    return "\n".join([*table, "", advice, "", f"The page is {literal(results['page'])}"])
