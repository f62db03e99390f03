"""What ``featcore inspect`` and the end of a run say."""

from collections.abc import Iterator
from typing import Any

from featcore import _storage
from featcore._checks import InputError
from featcore._model import load
from featflows._text import literal, printable
from featpipe._codes import describe_codes, is_codes
from featpipe._formats import ZARR, format_of
from featpipe._formats.base import Options
from featpipe._output import MODEL, REPORT, VERSIONS, metrics_beside
from featpipe._report.summary import changes, figures, rejection, scored_rows
from featpipe._sources import File
from featpipe._stores import is_zarr
from featpipe._survey import headers


def describe(location: str) -> dict[str, Any]:
    """A model, with its metrics if they lie beside it; or stored codes; or stored rows."""
    if not (kind := _storage.kind_of(path := _storage.absolute(location))):
        raise InputError(f"{path} does not exist")
    if is_codes(path):
        about = describe_codes(path)[1]
        return {"kind": "codes", "rows": about["shape"][0], "atoms": about["shape"][1], "model": about["model"]}
    if (stored := kind == "folder" and is_zarr(path)) or path.lower().endswith(".npy"):
        rows = headers([File(path, ZARR if stored else format_of(path))], Options(), as_rows=True)[0][0]
        return {"kind": "rows", "rows": rows.n_rows, "features": rows.width, "type": rows.dtype.name}
    model = load(path)
    found = {"kind": "model", "id": model.id, "atoms": len(model.atoms), "features": model.n_features}
    found |= {"type": model.atoms.dtype.name, "coder": repr(model.coder), **model.settings}
    if model._contrast:
        found["contrast"] = vars(model._contrast)
    metrics = metrics_beside(path, model)
    keys = "source", "validation", "held_out", "untrained", "unused_atoms", "seconds", "warnings", "advice"
    if drift := metrics.get("drift"):
        del drift["degrees"]  # one for each atom
    return found | {key: metrics[key] for key in ("version", *keys, "gate", "drift") if key in metrics}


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
    explained = scores["explained_variance"]
    return (
        f"{metrics['atoms']:,} atoms from {metrics['source']['rows']:,} rows; {metrics['unused_atoms']:,} are unused.\n"
        f"On {scores['rows']:,} {scored_rows(metrics)}: "
        f"{scores['mean_nonzeros']:.1f} non-zeros a row, squared error {scores['squared_error']:.4g}"
        + ("." if explained is None else f", {explained:.1%} of the variance explained.")
        + "".join(f"\n{name}: {printable(text)}." for name, text in changes(metrics).items())
        + "".join(f"\nAdvice: {printable(text)}" for text in metrics["advice"])
    )


def as_markdown(output: str, metrics: dict[str, Any]) -> str:
    """The top of the report."""
    table = [f"| {name} | {value} |" for name, value in figures(metrics).items()]
    table += [f"| {name} | {literal(text).replace('|', '¦')} |" for name, text in changes(metrics).items()]
    table += [f"| Seconds: {stage} | {seconds:,.1f} |" for stage, seconds in metrics["seconds"].items()]
    advice = [f"- {literal(text)}" for text in metrics["warnings"] + metrics["advice"]]
    lines = [f"| Version {metrics['version']} | {metrics['model']} |", "|---|---|", *table, "", *advice, ""]
    return "\n".join(
        [*lines, f"The whole report is {literal(_storage.join(output, VERSIONS, metrics['version'], REPORT))}"]
    )


def outcome(output: str, metrics: dict[str, Any]) -> str:
    """A run's last line."""
    number, news = metrics["version"], "Nothing is new: " * ("unchanged" in metrics)
    if reason := rejection(metrics):
        text = f"{news}{reason}. Its report is {_storage.join(output, VERSIONS, number, REPORT)}"
    elif news:
        text = f"{news}version {number} is from the same data and settings"
        text += f", and was rolled back to version {metrics['current']}" * (metrics["current"] != number)
    else:
        text = f"version {number} is published. The model is {output}/{MODEL}, and its report is {output}/{REPORT}"
    return printable(text[0].upper() + text[1:])


class Rejected(Exception):
    """A model failed the gate. Its arguments are the output and the metrics."""

    def __str__(self) -> str:
        return outcome(*self.args)


def as_table(versions: list[dict[str, Any]]) -> Iterator[str]:
    rows = [["version", "finished", "model", "rows", "error", "non-zeros", ""]]
    for each in versions:
        metrics, notes = each["metrics"], ["current"] * each["current"] + ["failed the gate"] * (not each["passed"])
        notes += [f"from version {each['started_from']}"] * bool(each["started_from"])
        scores = metrics.get("held_out", {})
        numbers = metrics.get("source", {}).get("rows"), scores.get("squared_error"), scores.get("mean_nonzeros")
        cells = [each["version"], each["finished"], each["model"], *("-" if n is None else n for n in numbers)]
        rows.append([printable(_shown(cell)) for cell in (*cells, ", ".join(notes))])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
