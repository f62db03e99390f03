"""What ``encode`` and ``report`` both start from: a finished model, and a source of rows that it can code."""

import os
from dataclasses import dataclass, replace
from typing import Any, Self

from featcore import _files
from featcore._coding import package_of_coder
from featcore._model import Model, as_model, check_rows
from featpipe._cluster import Workers, check_workers
from featpipe._config import ReadOptions, ReadSettings, Settings, as_settings, read_settings
from featpipe._data import Dataset, RowInput, find_source, load_in_stages
from featpipe._storage import metrics_beside


@dataclass(frozen=True)
class ModelAndRows:
    model: Model
    run_metrics: dict[str, Any]  # of the model's run, if they lie beside its file
    source: RowInput

    @classmethod
    def open(
        cls,
        model: Model | str | os.PathLike[str],
        source: str | os.PathLike[str],
        settings: Settings | str | os.PathLike[str] | None,
        mask_nan: bool,
        allow_missing_chunks: bool,
    ) -> Self:
        """Load the model, read the first headers, and refuse rows that the model cannot code."""
        loaded = as_model(model)
        metrics = metrics_beside(_files.absolute(model), loaded.id) if isinstance(model, str | os.PathLike) else {}
        options = ReadOptions() if settings is None else read_settings(as_settings(settings)).options
        options = replace(
            options,
            mask_nan=options.mask_nan or bool(mask_nan),
            allow_missing_chunks=options.allow_missing_chunks or bool(allow_missing_chunks),
        )
        found = find_source([_files.absolute(source)], False, "a model codes rows, such as a run's patches.zarr")
        rows = RowInput.open(found, ReadSettings(options, loaded.atoms.dtype), None)
        rows = rows.in_column_order(metrics.get("source", {}).get("columns", ()), "the model's source")
        if rows.planned_rows:
            check_rows(loaded, rows.planned_rows)
        return cls(loaded, metrics, rows)

    def load(self, workers: Workers, scratch: str) -> tuple[Workers, Dataset]:
        """Check the workers, and make the rows readable, through the folder ``scratch`` if they need a copy."""
        source = self.source.source
        extensions = package_of_coder(self.model.coder) | source.extensions
        workers = check_workers(workers, [source.files[0].path, scratch], extensions)
        dataset = load_in_stages(self.source, workers, _files.join(scratch, "rows"))
        check_rows(self.model, dataset.rows)
        return workers, dataset
