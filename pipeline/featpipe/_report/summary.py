"""A run's headline figures, as the page and Prefect show them."""

import math
from typing import Any


def finite_or_none(value: Any) -> Any:
    """Return metrics with None in the place of each NaN and infinity, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: finite_or_none(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(finite_or_none, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def scored_rows(metrics: dict[str, Any]) -> str:
    names = {"files": "rows of held-out files", "source": "validation rows", "given": "given rows"}
    kept_out = metrics["held_out"]["kept_out_of_training"]
    name = names.get(metrics["validation"]["by"]) or f"{'held-out' if kept_out else 'training'} rows"
    return name.replace("rows", row_name(metrics) + "s")


def row_name(metrics: dict[str, Any]) -> str:
    """Name what the scores are for. Whole signals have no rows, and count in windows of an atom's size."""
    return "window" if "samples" in metrics["source"] else "row"


def figures(metrics: dict[str, Any]) -> dict[str, str]:
    scores, source, untrained = metrics["held_out"], metrics["source"], metrics.get("untrained")
    explained, samples = scores["explained_variance"], source.get("samples")
    found = {
        "Variance explained": explained is not None and f"{explained:.1%}",
        "Non-zeros in a window" if samples else "Non-zeros in a code": f"{scores['mean_nonzeros']:,.1f}",
        "Error against untrained atoms": untrained and f"{untrained['error_share']:.0%}",
        "Atoms in use": f"{metrics['atoms'] - metrics['unused_atoms']:,} of {metrics['atoms']:,}",
        "Rows × features": not samples and f"{source['rows']:,} × {source['features']:,}",
        "Samples": samples and f"{samples:,}",
        "Scored on": f"{scores['rows']:,} {scored_rows(metrics)}",
    }
    return {name: value for name, value in found.items() if value}


def changes(metrics: dict[str, Any]) -> dict[str, str]:
    """Word a line each for the gate and the drift, if the run has them."""
    found = {}
    if gate := metrics.get("gate"):
        scores = "squared error {squared_error:.4g} at {mean_nonzeros:,.1f} non-zeros"
        rows = f"{gate['rows']:,} {row_name(metrics)}s" + " that the old model may have trained on" * (
            not gate["unseen"]
        )
        found["Gate"] = f"{'passed' if gate['passed'] else 'failed'} on {rows}, with {scores.format(**gate['new'])}"
        if gate["old"]:
            found["Gate"] += f"; version {gate['old']['version']} has {scores.format(**gate['old'])}"
    if drift := metrics.get("drift"):
        found[f"Since version {drift['from_version']}"] = (
            "the median atom turned by {median_degrees:.1f}°, and atom {most_moved} the most, by {largest_degrees:.1f}°"
            + "; {replaced:,} were replaced" * bool(drift["replaced"])
            + "; the data's covariance moved by {covariance:.1%}" * (drift["covariance"] is not None)
        ).format(**drift)
    return found


def rejection(metrics: dict[str, Any]) -> str | None:
    """Say why the version of these metrics is not the current one, if the gate is the reason."""
    if (reasons := metrics.get("gate", {}).get("reasons")) and metrics.get("current") != metrics["version"]:
        said = f"version {metrics['version']} failed the gate, and is not published: {'; '.join(reasons)}"
        return f"{said}. To publish it all the same, roll back to it by its number"
    return None
