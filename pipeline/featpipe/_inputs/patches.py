"""A source of photos, volumes or signals: how many patches to draw, and drawing more where too many are blank."""

import math
from functools import partial

from featcore import _storage
from featcore._checks import InputError, warn_of
from featpipe._dataset import Files
from featpipe._draw import MAX_DRAWS, Draw
from featpipe._formats.base import Stored, by
from featpipe._inputs.base import UNKNOWN_ROWS, Form, Input, log
from featpipe._journal import each_once, planned_tasks
from featpipe._patches.cut import Cut, Found, cut_tile
from featpipe._patches.layout import Layout, layouts_of
from featpipe._patches.tiles import plan_tiles
from featpipe._progress import Meter
from featpipe._sections import Patches, Reading
from featpipe._shards import ShardRows
from featpipe._sources import Source
from featpipe._spool import Piece, Spool, count_rows, pack, scratch_for
from featpipe._workers import Workers

DEFAULT_COUNT = 1_000_000

_SPARE = 1 / 16
"""So many more are drawn than are wanted, so that a few blank ones do not cost a second reading."""

_MOST_TRIES = 64
"""Positions that are looked at for each patch that is wanted, however many are blank."""


class PatchInput(Input):
    as_rows = False
    stage = "patches"
    form: Form
    key: str | None = None
    """Stands for the files and the settings, in the notes of a run's patches."""

    def __init__(
        self,
        source: Source,
        reading: Reading,
        patches: Patches,
        seed: int,
        most: int | None = None,
        at_once: bool = False,
    ) -> None:
        """With ``most``, it takes as many as there are up to that, whatever the count."""
        self._patches, self._seed, self._most = patches, seed, most
        super().__init__(source, reading, at_once)

    def load(self, workers: Workers, meter: Meter, target: str, *elsewhere: str) -> None:
        spool, pieces, n_drawn = self._draw_enough(workers, meter, target)
        n_found, wanted = count_rows(pieces), self._wanted
        if not n_found:
            raise InputError(f"there is nothing to learn from: all {n_drawn:,} patches that were looked at are blank")
        if n_found < wanted and self._patches.count and not self._most:
            warn_of(
                [f"Of {n_drawn:,} patches that were looked at, only {n_found:,} are not blank; count is {wanted:,}."]
            )
        chosen, form = Draw.of(n_found, min(n_found, wanted), self._seed, "kept"), self.form
        meter.set(0, chosen.count)
        notes = {"patch_shape": form.shape, "channels": form.channels, "sample_rate": form.sample_rate}
        notes |= {"key": self.key} if self.key else {}

        def write() -> Files:
            counts = pack(workers, spool, pieces, chosen, target, **notes, patches=form.patches.model_dump())
            files = Files([stored.name for stored in self._arrays], [counts[at] for at in range(len(self._arrays))])
            files.save(target)
            return files

        self.rows = ShardRows.of_dataset(self._stored(workers, write, target, *elsewhere), self.options.mask_nan)
        self.found |= {"blank": n_drawn - n_found, "looked_at": n_drawn}

    def report(self) -> None:
        super().report()
        photos = len({stored.path for stored in self._arrays if stored.kind == "photo"})
        self.found |= {"photos": photos, "too_small": len(self.too_small)}
        if self.form.sample_rate:
            self.found["sample_rate"] = self.form.sample_rate
        log.info("patches: %s from %s files", f"{self.found['rows']:,}", f"{self.found['files']:,}")
        if self.too_small:
            log.info(
                "patches: passing over %s smaller than a patch, such as %s",
                f"{len(self.too_small):,}",
                self.too_small[0],
            )
        if self.found["blank"]:
            log.info("patches: %s of %s were blank", f"{self.found['blank']:,}", f"{self.found['looked_at']:,}")

    def _examine(self) -> tuple[int, int] | None:
        found: list[Stored] = self._headers
        if ours := next((stored for stored in found if getattr(stored, "notes", None)), None):
            raise InputError(f"{ours.path} already is patches; use it alone, and take out the [patches] section")
        layouts = layouts_of(found, self._patches)
        self._arrays = [stored for stored, layout in zip(found, layouts, strict=True) if layout.n_positions]
        self.too_small = [stored.name for stored, layout in zip(found, layouts, strict=True) if not layout.n_positions]
        self._layouts = [layout for layout in layouts if layout.n_positions]
        if not self._arrays:
            if self.is_surveyed:
                stored, layout = max(zip(found, layouts, strict=True), key=lambda pair: min(pair[1].extent, default=0))
                raise InputError(
                    f"[patches] size is {self._patches.size}, but no file is that large; "
                    f"the nearest is {stored.path}, at {by(layout.extent)}"
                    + " (size leaves out the channels, which color = true keeps)"
                    * (layout.channel_axis is not None)
                )
            return None
        self.form = Form(self._layouts[0].shape, self._layouts[0].channels, self._patches, _one_rate(self._arrays))
        _check_alike(self._arrays, self._layouts)
        self._total, count = sum(layout.n_positions for layout in self._layouts), self._patches.count
        if self._most is None and self.is_surveyed and (count or 0) > self._total:
            size = by(self._layouts[0].area)
            raise InputError(
                f"[patches] count is {count:,}, but the files hold only {self._total:,} different {size} patches"
            )
        self._wanted = min(self._most or count or (self._total if self._patches.stride else DEFAULT_COUNT), self._total)
        return self._wanted if self.is_surveyed else count or UNKNOWN_ROWS, math.prod(self.form.shape)

    def _draw_enough(self, workers: Workers, meter: Meter, target: str) -> tuple[Spool, list[Piece], int]:
        share, n_tasks = 1.0, planned_tasks(workers)  # the share of the patches that are not blank
        while True:
            most = min(max(_MOST_TRIES * self._wanted, DEFAULT_COUNT), MAX_DRAWS, self._total)
            spared = self._wanted if self._patches.keep_blank else math.ceil((self._wanted * (1 + _SPARE) + 64) / share)
            draw = Draw.of(self._total, max(min(spared, most), self._wanted), self._seed, "patches")
            depth = max(len(layout.extent) for layout in self._layouts)
            scratch = scratch_for(target, n_tasks, draw.count, list(self._skipped))
            spool = Spool(scratch, math.prod(self.form.shape), self.dtype, depth + 1)
            spool.begin(round(draw.count * share), workers.checkpoints.is_resumed)
            found = self._cut(workers, meter, draw, spool, n_tasks)
            pieces = [piece for each in found for piece in each.pieces]
            if skipped := {path: reason for each in found for path, reason in each.skipped.items()}:
                self._skip(skipped)
            elif count_rows(pieces) >= self._wanted or draw.count >= most:
                self._check_scales(*max(each.largest for each in found))
                return spool, pieces, draw.count
            else:
                share = max(count_rows(pieces), 1) / draw.count
                log.info("patches: %.0f%% are blank, so more are drawn", 100 * (1 - share))
            _storage.remove(scratch)

    def _cut(self, workers: Workers, meter: Meter, draw: Draw, spool: Spool, n_tasks: int) -> list[Found]:
        position_bytes = spool.record.itemsize * draw.count / draw.total
        tiles = list(plan_tiles(self._arrays, self._layouts, position_bytes, n_tasks))
        largest = max(tiles, key=lambda tile: tile.peak_bytes)
        workers.check_memory(largest.peak_bytes, f"reading {largest.arrays[0].path}")
        meter.set(0, self._total)
        cut = Cut(draw, spool, self._patches.keep_blank, self.options.mask_nan, self.options.skip_unreadable)
        calls = [partial(cut_tile, cut, tile, number) for number, tile in enumerate(tiles)]
        return list(each_once(workers, f"cut-{spool.name}", calls, [tile.n_positions for tile in tiles]))

    def _check_scales(self, largest: float, path: str) -> None:
        scaled = next((stored for stored in self._arrays if stored.white != 1), None)
        if scaled and largest > 4:
            warn_of(
                [
                    f"The values of {scaled.path} are scaled to at most 1, and those of {path} are taken as stored "
                    f"and reach {largest:.4g}, so they outweigh the others. Save the files in one type."
                ]
            )


def _one_rate(arrays: list[Stored]) -> int | None:
    rates = {stored.rate: stored.path for stored in arrays[::-1] if stored.kind == "sound"}  # type: ignore[attr-defined]
    if len(rates) > 1:
        (rate, path), (other_rate, other) = list(rates.items())[:2]
        raise InputError(
            f"the sample rates differ: {path} has {rate:,} Hz, and {other} has {other_rate:,} Hz; resample to one rate"
        )
    return next(iter(rates), None)


def _check_alike(arrays: list[Stored], layouts: list[Layout]) -> None:
    first = layouts[0]
    for stored, layout in zip(arrays, layouts, strict=True):
        if stored.axes != arrays[0].axes and sorted(stored.axes) == sorted(arrays[0].axes):
            raise InputError(
                f"{arrays[0].path} has the axes {', '.join(arrays[0].axes)}, and {stored.path} another order"
            )
        if layout.area != first.area or layout.channels != first.channels:
            mine, theirs = (f"{by(each.area)} with {each.channels} channels" for each in (first, layout))
            raise InputError(f"a patch of {arrays[0].path} would be {mine}, and one of {stored.path} {theirs}")
