"""The commands that put a model to work. Each imports what it needs, so that ``--help`` answers at once."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

import featcore
from featflows._options import AllowMissingChunks, Array, ModelPath, Processes, Replace, Scheduler, Tls
from featflows._text import printable

Images = Annotated[list[str], typer.Argument(help="Photos or arrays: files, folders, globs or URLs.")]
Output = Annotated[
    str, typer.Option("--output", "-o", metavar="PATH", help="A new file for one image; otherwise a folder.")
]
Atoms = Annotated[
    str | None, typer.Option("--model", metavar="MODEL", help="A model, or dct. Default: learn from each image.")
]
PatchSize = Annotated[str | None, typer.Option(metavar="N[,N]", help="A patch's side, or one for each axis.")]
ChannelAxis = Annotated[str, typer.Option(metavar="N|none", help="Where an array's channels are.")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="For learning.")]
SkipExisting = Annotated[bool, typer.Option("--skip-existing", help="Pass over images whose output exists.")]
SkipUnreadable = Annotated[bool, typer.Option("--skip-unreadable", help="Pass over damaged files.")]


def denoise(
    source: Images,
    output: Output,
    sigma: Annotated[
        str | None,
        typer.Option(
            metavar="S[,S]", help="The noise, in the file's units (25 is strong in 8 bits). Default: estimated."
        ),
    ] = None,
    model: Atoms = None,
    recipe: Annotated[str, typer.Option(metavar="default|paper", help="The paper is Elad & Aharon's.")] = "default",
    patch_size: PatchSize = None,
    channel_axis: ChannelAxis = "auto",
    seed: Seed = 0,
    skip_existing: SkipExisting = False,
    skip_unreadable: SkipUnreadable = False,
    array: Array = None,
    allow_missing_chunks: AllowMissingChunks = False,
    workers: Processes = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
) -> None:
    """Take white noise out of photos or volumes."""
    arguments = _parsed(locals())
    import featpipe

    for done in featpipe.denoise(**arguments):
        print(printable(f"{done['output']}: sigma {', '.join(f'{each:.3g}' for each in done['sigma'])}"))


def inpaint(
    source: Images,
    output: Output,
    mask: Annotated[
        str | None, typer.Option(metavar="PATH", help="One image for all, or a folder with one for each. Default: NaN.")
    ] = None,
    missing: Annotated[str, typer.Option(metavar="black|white", help="The mask's colour where to fill in.")] = "black",
    model: Atoms = None,
    patch_size: PatchSize = None,
    channel_axis: ChannelAxis = "auto",
    seed: Seed = 0,
    skip_existing: SkipExisting = False,
    skip_unreadable: SkipUnreadable = False,
    array: Array = None,
    allow_missing_chunks: AllowMissingChunks = False,
    workers: Processes = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
) -> None:
    """Fill in the missing pixels of photos or volumes."""
    arguments = _parsed(locals())
    import featpipe

    for done in featpipe.inpaint(**arguments):
        print(printable(f"{done['output']}: {done['missing']:.1%} filled in"))


def features(
    model: ModelPath,
    source: Images,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="A .parquet or an .npz file.")],
    grid: Annotated[str, typer.Option(metavar="N[,N]", help="Cells along each axis.")] = "3",
    pooling: Annotated[str, typer.Option(metavar="max|mean", help="What a cell keeps of each atom.")] = "max",
    signs: Annotated[str, typer.Option(metavar="split|abs", help="Pool the two signs apart or together.")] = "split",
    stride: Annotated[str, typer.Option(metavar="N[,N]", help="The distance between patches.")] = "1",
    patch_size: PatchSize = None,
    channel_axis: ChannelAxis = "auto",
    replace: Replace = False,
    skip_unreadable: SkipUnreadable = False,
    array: Array = None,
    allow_missing_chunks: AllowMissingChunks = False,
    workers: Processes = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
) -> None:
    """Write one row of pooled codes for each image."""
    arguments = _parsed(locals())
    import featpipe

    n_rows, width = featpipe.features(**arguments)
    print(printable(f"{width:,} features for each of {n_rows:,} images are in {output}"))


def export(
    model: ModelPath,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="An .npz, .mat or .onnx file.")],
    soft_threshold: Annotated[
        float | None, typer.Option(metavar="ALPHA", help="Put this coder in place of a dictionary's own, for ONNX.")
    ] = None,
    replace: Replace = False,
) -> None:
    """Write a model for NumPy, MATLAB or ONNX Runtime."""
    from featcore._storage import absolute
    from featpipe._output import check_new_file

    check_new_file(absolute(output), replace)
    featcore.export(model, output, coder=None if soft_threshold is None else featcore.SoftThreshold(soft_threshold))
    print(printable(f"The model is in {output}"))


_NUMBERS: dict[str, Callable[[str], Any]] = {"sigma": float, "patch_size": int, "grid": int, "stride": int}


def _parsed(given: dict[str, Any]) -> dict[str, Any]:
    """A command's parameters are named as the function's arguments."""
    arguments = {name: value for name, value in given.items() if name != "tls"}  # which is in the environment
    for name, text in given.items():
        try:
            if name in _NUMBERS and text is not None:
                numbers = list(map(_NUMBERS[name], text.lower().replace("x", ",").replace("×", ",").split(",")))
                arguments[name] = numbers if len(numbers) > 1 else numbers[0]
            elif name == "channel_axis" and text != "auto":
                arguments[name] = None if text.lower() == "none" else int(text)
        except ValueError:
            takes = "an axis's number, or none" if name == "channel_axis" else "a number, or several with commas"
            raise featcore.InputError(f"--{name.replace('_', '-')} takes {takes}, not {text!r}") from None
    return arguments
