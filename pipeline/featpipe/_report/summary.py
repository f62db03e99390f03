"""A run's headline figures, as the page and Prefect show them."""

from typing import Any


def scored_rows(metrics: dict[str, Any]) -> str:
    names = {"files": "rows of held-out files", "source": "validation rows", "given": "given rows"}
    kept_out = metrics["held_out"]["kept_out_of_training"]
    return names.get(metrics["validation"]["by"]) or f"{'held-out' if kept_out else 'training'} rows"


def figures(metrics: dict[str, Any]) -> dict[str, str]:
    scores, source, untrained = metrics["held_out"], metrics["source"], metrics.get("untrained")
    explained = scores["explained_variance"]
    found = {
        "Variance explained": explained is not None and f"{explained:.1%}",
        "Non-zeros in a code": f"{scores['mean_nonzeros']:,.1f}",
        "Error against untrained atoms": untrained and f"{untrained['error_share']:.0%}",
        "Atoms in use": f"{metrics['atoms'] - metrics['unused_atoms']:,} of {metrics['atoms']:,}",
        "Rows × features": f"{source['rows']:,} × {source['features']:,}",
        "Scored on": f"{scores['rows']:,} {scored_rows(metrics)}",
    }
    return {name: value for name, value in found.items() if value}
