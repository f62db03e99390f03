"""The stage ``headers``: read every file's header on the workers, before any of its values."""

from dataclasses import replace

from featpipe._cluster import StageContext
from featpipe._run.planning import RunInputs


def read_all_headers(context: StageContext, inputs: RunInputs) -> RunInputs:
    """Return the inputs with all of their headers read and checked."""
    main = inputs.main.with_all_headers(context)
    return replace(
        inputs, main=main, validation=inputs.validation and inputs.validation.with_all_headers(context)
    ).matched()
