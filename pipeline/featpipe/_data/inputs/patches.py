"""A source of photos, volumes or signals: how many patches to draw, and drawing more where too many are blank."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

from featcore import _files
from featcore._base import InputError, warn_of
from featpipe._base import log, shape_text
from featpipe._cluster import StageContext, run_resumable
from featpipe._config import Patches, ReadSettings
from featpipe._data.inputs.arrays import ArrayInput
from featpipe._data.inputs.base import UNKNOWN_ROWS, Dataset, write_once
from featpipe._data.patches import CutOptions, TileResult, cut_tile, plan_tiles
from featpipe._data.rows import MAX_DRAWS, ShardRows, Spool, SpoolFile, StratifiedDraw, count_rows, pack, scratch_for
from featpipe._data.sources import Headers, Source
from featpipe._storage import FileCounts

DEFAULT_COUNT = 1_000_000

_SPARE = 1 / 16
"""So many more are drawn than are wanted, so that a few blank ones do not cost a second reading."""

_MOST_TRIES = 64
"""Positions that are looked at for each patch that is wanted, however many are blank."""


@dataclass(frozen=True)
class PatchInput(ArrayInput):
    """Cuts a source's arrays into patches."""

    seed: int
    most: int | None = None  # if given, it takes as many as there are up to this, whatever the count
    key: str | None = None  # stands for the files and the settings, in the notes of a run's own patches

    @classmethod
    def open(
        cls,
        source: Source,
        reading: ReadSettings,
        patches: Patches,
        seed: int,
        most: int | None = None,
        at_once: bool = False,
    ) -> Self:
        """Read and check the first headers, or with ``at_once`` all of them."""
        return cls(source, reading, Headers.first(source, reading.options, False, at_once), patches, seed, most)

    @property
    def stage_name(self) -> str:
        return "patches"

    def load(self, context: StageContext, target: str, elsewhere: Sequence[str] = ()) -> Dataset:
        given, share, n_tasks = self, 1.0, context.planned_tasks()  # the share of the patches that are not blank
        while True:
            draw, spool, tiles = given._cut(context, target, share, n_tasks)
            pieces = [piece for each in tiles for piece in each.pieces]
            if skipped := {path: reason for each in tiles for path, reason in each.skipped.items()}:
                given = given._without(skipped)
            elif count_rows(pieces) >= given._wanted or draw.count >= given._most_draws:
                given._check_scales(*max(each.largest for each in tiles))
                return given._store(context, spool, pieces, draw.count, target, elsewhere)
            else:
                share = max(count_rows(pieces), 1) / draw.count
                log.info("patches: %.0f%% are blank, so more are drawn", 100 * (1 - share))
            _files.remove(spool.folder)

    @cached_property
    def _n_positions(self) -> int:
        return sum(layout.n_positions for layout in self._layouts)

    @property
    def _wanted(self) -> int:
        usual = self._n_positions if self.patches.stride else DEFAULT_COUNT
        return min(self.most or self.patches.count or usual, self._n_positions)

    @property
    def _most_draws(self) -> int:
        return min(max(_MOST_TRIES * self._wanted, DEFAULT_COUNT), MAX_DRAWS, self._n_positions)

    def _check_headers(self) -> tuple[int, int] | None:
        if not self._check_arrays() or not self.patch_spec:
            return None
        count = self.patches.count
        if self.most is None and self.has_all_headers and (count or 0) > self._n_positions:
            found = f"{self._n_positions:,} different {shape_text(self._layouts[0].area)} patches"
            raise InputError(f"[patches] count is {count:,}, but the files hold only {found}")
        return self._wanted if self.has_all_headers else count or UNKNOWN_ROWS, math.prod(self.patch_spec.shape)

    def _cut(
        self, context: StageContext, target: str, share: float, n_tasks: int
    ) -> tuple[StratifiedDraw, Spool, list[TileResult]]:
        """Draw enough positions, if this ``share`` of them is not blank, and cut their patches into a spool."""
        (options, dtype), wanted, keep_blank = self.reading, self._wanted, self.patches.keep_blank
        spared = wanted if keep_blank else math.ceil((wanted * (1 + _SPARE) + 64) / share)
        draw = StratifiedDraw.of(self._n_positions, max(min(spared, self._most_draws), wanted), self.seed, "patches")
        depth = max(len(layout.extent) for layout in self._layouts)
        scratch = scratch_for(target, n_tasks, draw.count, list(self.headers.skipped))
        spool = Spool(scratch, math.prod(self._layouts[0].shape), dtype, depth + 1)
        spool.begin(round(draw.count * share), context.checkpoints.is_resumed)

        tiles = list(plan_tiles(self._arrays, self._layouts, spool.record.itemsize * draw.count / draw.total, n_tasks))
        largest = max(tiles, key=lambda tile: tile.peak_bytes)
        context.workers.check_memory(largest.peak_bytes, f"reading {largest.arrays[0].path}")
        context.progress.begin(self._n_positions, "positions read")
        cut = CutOptions(draw, spool, keep_blank, options.mask_nan, options.skip_unreadable)
        calls = [partial(cut_tile, cut, tile, number) for number, tile in enumerate(tiles)]
        amounts = [tile.n_positions for tile in tiles]
        return draw, spool, list(run_resumable(context, f"cut-{spool.name}", calls, amounts))

    def _store(
        self,
        context: StageContext,
        spool: Spool,
        pieces: list[SpoolFile],
        n_drawn: int,
        target: str,
        elsewhere: Sequence[str],
    ) -> Dataset:
        """Pack as many of the spool's patches as are wanted into a dataset."""
        n_found, wanted, spec = count_rows(pieces), self._wanted, self.patch_spec
        assert spec is not None
        if not n_found:
            raise InputError(f"there is nothing to learn from: all {n_drawn:,} patches that were looked at are blank")
        if n_found < wanted and self.patches.count and not self.most:
            warn_of(
                [f"Of {n_drawn:,} patches that were looked at, only {n_found:,} are not blank; count is {wanted:,}."]
            )
        chosen = StratifiedDraw.of(n_found, min(n_found, wanted), self.seed, "kept")
        context.progress.begin(chosen.count, "patches stored")
        notes = {"patch_shape": spec.shape, "channels": spec.channels, "sample_rate": spec.sample_rate}
        notes |= {"channel_names": spec.channel_names} if spec.channel_names else {}
        notes |= {"key": self.key} if self.key else {}

        def write() -> FileCounts:
            counts = pack(context, spool, pieces, chosen, target, **notes, patches=spec.patches.model_dump())
            files = FileCounts(
                [stored.name for stored in self._arrays], [counts[at] for at in range(len(self._arrays))]
            )
            files.save(target)
            return files

        location, files = write_once(context.checkpoints, write, target, elsewhere)
        rows = ShardRows.of_dataset(location, self.reading.options.mask_nan)
        summary = {
            "blank": n_drawn - n_found,
            "looked_at": n_drawn,
            **self._summarize(rows, files),
            "photos": len({stored.path for stored in self._arrays if stored.kind == "photo"}),
            "too_small": len(self.too_small),
            **({"sample_rate": spec.sample_rate} if spec.sample_rate else {}),
        }
        log.info(
            "patches: %s from %s file%s", f"{summary['rows']:,}", f"{summary['files']:,}", "s" * (summary["files"] != 1)
        )
        if small := self.too_small:
            log.info("patches: passing over %s smaller than a patch, such as %s", f"{len(small):,}", small[0])
        if n_found < n_drawn:
            log.info("patches: left out %s blank ones, of %s looked at", f"{n_drawn - n_found:,}", f"{n_drawn:,}")
        return Dataset(rows, files, spec, [], summary)

    def _check_scales(self, largest: float, path: str) -> None:
        scaled = next((stored for stored in self._arrays if stored.white != 1), None)
        if scaled and largest > 4:
            warn_of(
                [
                    f"The values of {scaled.path} are scaled to at most 1, and those of {path} are taken as stored "
                    f"and reach {largest:.4g}, so they outweigh the others. Save the files in one type."
                ]
            )
