"""The commands that show what a model's atoms are."""

import json
from typing import Annotated, Any

import typer

from featflows._text import printable
from featflows.cli.options import Processes, Replace, Scheduler, Tls

Run = Annotated[str, typer.Argument(help="A run's output folder or run file; with --codes, any model.")]
Codes = Annotated[
    str | None,
    typer.Option(metavar="CODES.zarr", help="Use these codes from featcore encode, in place of the run's own."),
]
Tokenizer = Annotated[
    str | None,
    typer.Option(metavar="NAME|PATH", help="Shows token ids as text: a Hugging Face name, or a tokenizer.json."),
]
Labels = Annotated[str | None, typer.Option(metavar="NAME", help="The column of labels, if there are several.")]
Context = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Labels to show on each side of an example. Default: 8 in sequences."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_LISTED = 12


def explore(
    run: Run,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FOLDER", help="Default: explorer, in the run's output.")
    ] = None,
    tokenizer: Tokenizer = None,
    labels: Labels = None,
    context: Context = None,
    top: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many of each atom's strongest examples to show.")
    ] = 12,
    typical: Annotated[int, typer.Option(min=0, metavar="N", help="How many randomly drawn examples to show.")] = 6,
    codes: Codes = None,
    workers: Processes = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
) -> None:
    """Write pages that show each atom with its examples. They open from the disk, with no server."""
    import featpipe

    page = featpipe.explore(
        run,
        output,
        codes=codes,
        n_top=top,
        n_typical=typical,
        tokenizer=tokenizer,
        labels=labels,
        context=context,
        workers=workers,
        scheduler=scheduler,
    )
    print(printable(f"Open {page} in a browser"))


def top(
    run: Run,
    atom: Annotated[int, typer.Option(min=0, metavar="N", help="The atom's number, from 0.")],
    count: Annotated[int, typer.Option(min=1, metavar="N", help="How many examples to list.")] = 12,
    tokenizer: Tokenizer = None,
    labels: Labels = None,
    context: Context = None,
    codes: Codes = None,
    as_json: AsJson = False,
    workers: Processes = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
) -> None:
    """List the rows that use an atom most, each with its file, its position and the text around it."""
    from featflows._summaries import aligned
    from featpipe._commands import survey_atom
    from featpipe._report import common_folder

    survey = survey_atom(run, atom, count, None, codes, tokenizer, labels, context, workers, scheduler)
    found = survey.records(survey.tally.strongest, 0)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    print(f"Atom {atom} is used by {survey.tally.counts[0]:,} rows, {100 * survey.densities[0]:.3g}% of all.")
    folder = common_folder([each["file"] or "" for each in found] or [""])
    rows = [
        [
            f"{each['value']: .4g}",
            (each["file"] or "").removeprefix(folder),
            survey.position_text(each["row"]),
            _text(each),
        ]
        for each in found
    ]
    for line in aligned([list(map(printable, row)) for row in rows]):
        print(line)


def _text(example: dict[str, Any]) -> str:
    return "" if example["label"] is None else "{before}«{label}»{after}".format(**example)


def compare(
    first: Annotated[str, typer.Argument(metavar="RUN_A", help="A model file, a run's output, or a version's folder.")],
    second: Annotated[str, typer.Argument(metavar="RUN_B", help="The other model, usually the later one.")],
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE.html", help="Also show the atoms on a page.")
    ] = None,
    threshold: Annotated[
        float, typer.Option(metavar="COSINE", help="The least cosine at which a pair counts as the same atom.")
    ] = 0.9,
    tokenizer: Tokenizer = None,
    replace: Replace = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every pair.")] = False,
) -> None:
    """Match the atoms of two models, and say which recur, which are gone and which are new."""
    import numpy as np

    import featpipe
    from featpipe._base import abbreviate

    found = featpipe.compare(first, second, output, threshold=threshold, tokenizer=tokenizer, replace=replace)
    if as_json:
        names = "pairs", "cosines", "signs", "recurring", "gone", "new"
        print(json.dumps({name: getattr(found, name).tolist() for name in names}))
        return
    print(
        f"A has {found.sizes[0]:,} atoms, and B {found.sizes[1]:,}. The median pair has a cosine of "
        f"{np.median(found.cosines):.3f}; from {threshold:g} on, a pair is one atom."
    )
    lists = {
        "Recur (A→B)": [f"{i}→{j}" for i, j in found.recurring.tolist()],
        "Gone (only in A)": list(map(str, found.gone.tolist())),
        "New (only in B)": list(map(str, found.new.tolist())),
    }
    for name, atoms in lists.items():
        print(f"{name:<17}{len(atoms):>7,}   {abbreviate(atoms, _LISTED)}".rstrip())
    print(printable(f"The page is {output}") if output else "To see them, give -o FILE.html")
