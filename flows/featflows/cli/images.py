"""The commands that put a model to work. Each imports what it needs, so that ``--help`` answers at once."""

import re
from collections.abc import Callable
from typing import Annotated, Any, cast

import typer

import featcore
from featflows._text import printable
from featflows.cli.options import AllowMissingChunks, Array, ModelPath, Processes, Replace, Scheduler, Tls

ImageSources = Annotated[
    list[str], typer.Argument(help="Photos, scans, recordings or arrays: files, folders, globs or URLs.")
]
ImageOutput = Annotated[
    str, typer.Option("--output", "-o", metavar="PATH", help="A new file for one image; otherwise a folder.")
]
Atoms = Annotated[
    str | None, typer.Option("--model", metavar="MODEL", help="A model, or dct. Default: learn from each image.")
]
PriorAtoms = Annotated[
    str | None, typer.Option("--model", metavar="MODEL", help="A model whose atoms code the patches. Default: cosines.")
]
PriorRecipe = Annotated[str, typer.Option(metavar="default|fast", help="Fast skips the groups of patches.")]
PatchSize = Annotated[str | None, typer.Option(metavar="N[,N]", help="A patch's side, or one for each axis.")]
ChannelAxisOption = Annotated[str, typer.Option(metavar="N|none", help="Where an array's channels are.")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Fixes every random choice.")]
Suffix = Annotated[
    str | None, typer.Option(metavar=".EXT", help="The format in an output folder, such as .nii.gz. Default: the same.")
]
SkipExisting = Annotated[bool, typer.Option("--skip-existing", help="Pass over images whose output exists.")]
SkipUnreadable = Annotated[bool, typer.Option("--skip-unreadable", help="Pass over damaged files.")]


def denoise(
    source: ImageSources,
    output: ImageOutput,
    sigma: Annotated[
        str | None,
        typer.Option(
            metavar="S[,S]|MAP", help="White noise, in the file's units (25 is strong in 8 bits). Default: estimated."
        ),
    ] = None,
    model: Atoms = None,
    noise: Annotated[
        str, typer.Option(metavar="KIND", help="auto, white, varying, poisson, rician or correlated.")
    ] = "auto",
    recipe: Annotated[
        str,
        typer.Option(metavar="default|fast|paper", help="Fast skips the groups of patches; paper is Elad & Aharon's."),
    ] = "default",
    patch_size: PatchSize = None,
    channel_axis: ChannelAxisOption = "auto",
    seed: Seed = 0,
    suffix: Suffix = None,
    skip_existing: SkipExisting = False,
    skip_unreadable: SkipUnreadable = False,
    array: Array = None,
    allow_missing_chunks: AllowMissingChunks = False,
    workers: Processes = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
) -> None:
    """Find the noise in photos, volumes or recordings, and take it out."""
    import featpipe

    results = featpipe.denoise(
        source,
        output,
        _sigma(sigma),
        model,
        noise=cast(Any, noise),
        recipe=cast(Any, recipe),
        seed=seed,
        suffix=suffix,
        skip_existing=skip_existing,
        patch_size=_numbers("--patch-size", patch_size),
        channel_axis=_axis(channel_axis),
        array=array,
        skip_unreadable=skip_unreadable,
        allow_missing_chunks=allow_missing_chunks,
        workers=workers,
        scheduler=scheduler,
    )
    for done in results:
        print(printable(f"{done['output']}: {done['noise'].removeprefix('white noise, ')}"))


def deblur(
    source: ImageSources,
    output: ImageOutput,
    psf: Annotated[
        str, typer.Option(metavar="FILE", help="The image of one bright point: a picture, or an array such as a .npy.")
    ],
    sigma: Annotated[
        str | None, typer.Option(metavar="S[,S]", help="The noise, in the file's units. Default: estimated.")
    ] = None,
    model: PriorAtoms = None,
    recipe: PriorRecipe = "default",
    patch_size: PatchSize = None,
    channel_axis: ChannelAxisOption = "auto",
    seed: Seed = 0,
    suffix: Suffix = None,
    skip_existing: SkipExisting = False,
    skip_unreadable: SkipUnreadable = False,
    array: Array = None,
    allow_missing_chunks: AllowMissingChunks = False,
    workers: Processes = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
) -> None:
    """Undo a known blur in photos, volumes or recordings."""
    import featpipe

    results = featpipe.deblur(
        source,
        output,
        psf,
        model,
        _numbers("--sigma", sigma, float),
        recipe=cast(Any, recipe),
        seed=seed,
        suffix=suffix,
        skip_existing=skip_existing,
        patch_size=_numbers("--patch-size", patch_size),
        channel_axis=_axis(channel_axis),
        array=array,
        skip_unreadable=skip_unreadable,
        allow_missing_chunks=allow_missing_chunks,
        workers=workers,
        scheduler=scheduler,
    )
    for done in results:
        print(printable(f"{done['output']}: sigma {', '.join(f'{each:.3g}' for each in done['sigma'])}"))


def inpaint(
    source: ImageSources,
    output: ImageOutput,
    mask: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="One image for all, or a folder with one for each. Without it, NaN is filled."
        ),
    ] = None,
    missing: Annotated[str, typer.Option(metavar="black|white", help="The mask's colour where to fill in.")] = "black",
    model: PriorAtoms = None,
    recipe: PriorRecipe = "default",
    patch_size: PatchSize = None,
    channel_axis: ChannelAxisOption = "auto",
    seed: Seed = 0,
    suffix: Suffix = None,
    skip_existing: SkipExisting = False,
    skip_unreadable: SkipUnreadable = False,
    array: Array = None,
    allow_missing_chunks: AllowMissingChunks = False,
    workers: Processes = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
) -> None:
    """Fill in the missing values of photos, volumes or recordings."""
    import featpipe

    results = featpipe.inpaint(
        source,
        output,
        mask,
        model,
        missing=cast(Any, missing),
        recipe=cast(Any, recipe),
        seed=seed,
        suffix=suffix,
        skip_existing=skip_existing,
        patch_size=_numbers("--patch-size", patch_size),
        channel_axis=_axis(channel_axis),
        array=array,
        skip_unreadable=skip_unreadable,
        allow_missing_chunks=allow_missing_chunks,
        workers=workers,
        scheduler=scheduler,
    )
    for done in results:
        print(printable(f"{done['output']}: {done['missing']:.1%} filled in"))


def features(
    model: ModelPath,
    source: ImageSources,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="A .parquet or an .npz file.")],
    grid: Annotated[str, typer.Option(metavar="N[,N]", help="Cells along each axis.")] = "3",
    pooling: Annotated[str, typer.Option(metavar="max|mean", help="What a cell keeps of each atom.")] = "max",
    signs: Annotated[str, typer.Option(metavar="split|abs", help="Pool the two signs apart or together.")] = "split",
    stride: Annotated[str, typer.Option(metavar="N[,N]", help="The distance between patches.")] = "1",
    patch_size: PatchSize = None,
    channel_axis: ChannelAxisOption = "auto",
    replace: Replace = False,
    skip_unreadable: SkipUnreadable = False,
    array: Array = None,
    allow_missing_chunks: AllowMissingChunks = False,
    workers: Processes = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
) -> None:
    """Write one row of pooled codes for each image."""
    import featpipe

    n_rows, width = featpipe.features(
        model,
        source,
        output,
        grid=_numbers("--grid", grid),
        pooling=cast(Any, pooling),
        signs=cast(Any, signs),
        stride=_numbers("--stride", stride),
        replace=replace,
        patch_size=_numbers("--patch-size", patch_size),
        channel_axis=_axis(channel_axis),
        array=array,
        skip_unreadable=skip_unreadable,
        allow_missing_chunks=allow_missing_chunks,
        workers=workers,
        scheduler=scheduler,
    )
    print(printable(f"{width:,} features for each of {n_rows:,} images are in {output}"))


def map_(
    model: ModelPath,
    source: ImageSources,
    output: ImageOutput,
    what: Annotated[str, typer.Option(metavar="codes|error|reconstruction", help="What each place gets.")] = "codes",
    atoms: Annotated[str | None, typer.Option(metavar="N[,N]", help="For codes: only these atoms.")] = None,
    stride: Annotated[str, typer.Option(metavar="N[,N]", help="The distance between patches.")] = "1",
    shape: Annotated[
        str | None, typer.Option(metavar="N,N", help="The image's, if the source is a matrix of its pixels.")
    ] = None,
    order: Annotated[
        str | None, typer.Option(metavar="C|F", help="Of those pixels. Default: F in a MATLAB file, and else C.")
    ] = None,
    patch_size: PatchSize = None,
    channel_axis: ChannelAxisOption = "auto",
    suffix: Annotated[str | None, typer.Option(metavar=".EXT", help="The format in an output folder.")] = None,
    skip_existing: SkipExisting = False,
    skip_unreadable: SkipUnreadable = False,
    array: Array = None,
    allow_missing_chunks: AllowMissingChunks = False,
    workers: Processes = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
) -> None:
    """Write a model's codes, error or reconstruction in the shape of each image, cube or recording."""
    import featpipe
    from featpipe._base import shape_text

    results = featpipe.maps(
        model,
        source,
        output,
        cast(Any, what),
        atoms=_listed(_numbers("--atoms", atoms)),
        stride=_numbers("--stride", stride),
        shape=_listed(_numbers("--shape", shape)),
        order=cast(Any, order and order.upper()),
        patch_size=_numbers("--patch-size", patch_size),
        channel_axis=_axis(channel_axis),
        suffix=suffix,
        skip_existing=skip_existing,
        array=array,
        skip_unreadable=skip_unreadable,
        allow_missing_chunks=allow_missing_chunks,
        workers=workers,
        scheduler=scheduler,
    )
    for done in results:
        print(printable(f"{done['output']}: {what}, {shape_text(done['shape'])}"))


def events(
    model: ModelPath,
    source: ImageSources,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="A .parquet or .csv file.")],
    min_amplitude: Annotated[
        float | None, typer.Option(metavar="A", help="Leave out weaker events. Default: 1.5 times the model's alpha.")
    ] = None,
    replace: Replace = False,
    skip_unreadable: SkipUnreadable = False,
    array: Array = None,
    allow_missing_chunks: AllowMissingChunks = False,
    workers: Processes = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
) -> None:
    """Write a table of where a convolutional model's atoms occur: file, position, time, atom and amplitude."""
    import featpipe

    count = featpipe.events(
        model,
        source,
        output,
        min_amplitude=min_amplitude,
        replace=replace,
        array=array,
        skip_unreadable=skip_unreadable,
        allow_missing_chunks=allow_missing_chunks,
        workers=workers,
        scheduler=scheduler,
    )
    print(printable(f"{output}: {count:,} event{'s' * (count != 1)}"))


def export(
    model: ModelPath,
    output: Annotated[
        str,
        typer.Option("--output", "-o", metavar="PATH", help="An .npz, .mat or .onnx file, or a folder for SAELens."),
    ],
    soft_threshold: Annotated[
        float | None, typer.Option(metavar="ALPHA", help="Put this coder in place of a dictionary's own.")
    ] = None,
    replace: Replace = False,
    format: Annotated[
        str | None, typer.Option("--format", metavar="saelens|onnx-decoder", help="Default: by the output's suffix.")
    ] = None,
) -> None:
    """Write a model for NumPy, MATLAB, ONNX Runtime or SAELens."""
    from featcore import _files
    from featcore._base import Hint
    from featcore._model import holds_saelens_export
    from featpipe._storage import check_new_file, check_place

    target = _files.absolute(output)
    if format != "saelens":
        check_new_file(target, replace)
    elif holds_saelens_export(target) and not replace:
        hint = Hint("replace", "name a new one, or set replace")
        raise featcore.InputError(f"the output {target} already exists", path=target, hint=hint)
    else:
        check_place(target)
    coder = None if soft_threshold is None else featcore.SoftThreshold(soft_threshold)
    featcore.export(model, output, coder=coder, format=format)
    print(printable(f"The model is in {output}"))


def _numbers(flag: str, text: str | None, kind: Callable[[str], Any] = int) -> Any:
    """Parse one number, or several with commas or × between them."""
    if text is None:
        return None
    try:
        numbers = list(map(kind, text.lower().replace("x", ",").replace("×", ",").split(",")))
    except ValueError:
        raise featcore.InputError(f"{flag} takes a number, or several with commas, not {text!r}") from None
    return numbers if len(numbers) > 1 else numbers[0]


def _sigma(text: str | None) -> Any:
    """Parse numbers, or else pass on the path of a map, which has a suffix."""
    is_path = text is not None and re.search(r"\.(?![eE]\d+$)[A-Za-z]\w+/?$", text)
    return text if is_path else _numbers("--sigma", text, float)


def _listed(numbers: Any) -> Any:
    return [numbers] if isinstance(numbers, int) else numbers


def _axis(text: str) -> Any:
    try:
        return text if text == "auto" else None if text.lower() == "none" else int(text)
    except ValueError:
        raise featcore.InputError(f"--channel-axis takes an axis's number, or none, not {text!r}") from None
