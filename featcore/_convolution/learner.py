"""The convolutional learner: code some tiles with the atoms fixed, add up their statistics, and refit the atoms.

Steps grow with the tiles seen, and older statistics fade. They draw on a shuffled sample until that has been seen; on a
larger dataset each later step is a sum over blocks.
"""

import json
import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from featcore._base import InputError, threaded_map
from featcore._convolution.reviewing import recentred, replacements
from featcore._convolution.solver import ConvolutionalLasso
from featcore._convolution.starting import WaveformSearch, has_baseline, level_and_alpha, usual_baseline, usual_power
from featcore._convolution.statistics import (
    LOUD,
    SCORING_TOL,
    Curvature,
    TileMapper,
    TileStatistics,
    power_of,
    refitted,
    tile_values,
    turned_down,
)
from featcore._convolution.tile_rows import Tiling
from featcore._convolution.tiled_coding import excess_over
from featcore._engine import Engine, Sample, State, StateRecord, block_rows, generator, in_parts, mixed_blocks

_LEARNING_TOL = 0.05
"""Of the coder. Rough codes move the atoms as well as exact ones do."""

_FIRST_WINDOWS, _REVIEW_WINDOWS, _LEAST_REVIEW_WINDOWS = 16, 64, 1_024
"""For each atom, in the first steps and in a review; and the least in a review. A window is as large as an atom."""

_START_VALUES, _PART_VALUES = 2**17, 2**16

_GROWTH = 12
"""A step codes one tile for every so many that have been seen."""

_LEAST_BLOCKS = 2

_LEAST_STEPS, _REVIEW_STEPS = 20, 4


@dataclass
class ConvolutionalState(StateRecord):
    atoms: np.ndarray  # (n_atoms, channels, *size), in float64
    settled: str  # in JSON: alpha, the baseline, and how loud the signals are
    born: np.ndarray  # for each atom, the reviews that had been held when it was made
    pairs: np.ndarray = field(default_factory=lambda: np.zeros(0))  # these two with older tiles faded
    targets: np.ndarray = field(default_factory=lambda: np.zeros(0))
    skews: np.ndarray = field(default_factory=lambda: np.zeros(0))
    seen: int = 0
    blocks_used: int = 0
    reviews: int = 0
    replaced: int = 0
    changed_at: int = 0  # in steps: when a review last changed an atom
    best: float = math.inf
    best_at: int = 0
    stopped: bool = False
    steps: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))  # tiles seen, objective, non-zeros for a window
    scores: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))  # tiles seen, held-out objective


@dataclass(frozen=True, eq=False)
class ConvolutionalLearner:
    tiling: Tiling
    sample: Sample
    n_atoms: int
    alpha: float | None
    positive: bool
    baseline: tuple[int, ...] | None  # None: as the data needs
    init: np.ndarray | None
    replace_atoms: bool
    recentre: bool
    max_epochs: float
    tol: float | None
    start_level: float | None = None  # of the model whose alpha it goes on with

    @property
    def planned(self) -> int:
        return math.ceil(self.max_epochs * self.sample.n_train)

    @property
    def pairs_bytes(self) -> int:
        """The size of the codes' cross-correlations."""
        return 8 * self.n_atoms**2 * math.prod(2 * side - 1 for side in self.tiling.size)

    def start(self, engine: Engine) -> State:
        now = ConvolutionalState.of(engine.on_selection(self.sample, self._begin))
        self._judge(now, engine)
        return now.state()

    def progress(self, state: State) -> tuple[int, int]:
        seen = int(state["seen"])
        return seen, seen if state["stopped"] or seen >= self.planned else self.planned

    def latest_objective(self, state: State) -> float:
        return state["scores"][-1, 1]

    def step(self, engine: Engine, state: State) -> State:
        now = ConvolutionalState.of(state)
        found, count = self._next_statistics(now, engine)
        if found.score.n_values:
            # The statistics remember about as many tiles as a step codes, or none if it codes all.
            kept = 0.5 * (count < self.sample.n_train)
            targets = found.pulls + Curvature(found.pairs)(now.atoms)
            now.pairs = found.pairs + kept * now.pairs if len(now.pairs) else found.pairs
            now.targets = targets + kept * now.targets if len(now.targets) else targets
            now.skews = found.skews + now.skews if len(now.skews) else found.skews
            now.atoms = refitted(now.atoms, now.pairs, now.targets)
        now.seen += count
        windows = max(found.score.n_values, 1) / math.prod(self.tiling.size)
        now.steps = np.vstack(
            [
                now.steps,
                [now.seen, found.score.objective * math.prod(self.tiling.size), found.score.uses.sum() / windows],
            ]
        )
        if len(now.steps) % _REVIEW_STEPS == 0 or now.seen >= self.planned:
            self._judge(now, engine)
            if not now.stopped and now.seen < 0.8 * self.planned and (self.recentre or self.replace_atoms):
                return engine.on_selection(self.sample, partial(self._review, now.state()))
        return now.state()

    def mapper(self, now: ConvolutionalState, tol: float) -> TileMapper:
        settled = json.loads(now.settled)
        lasso = ConvolutionalLasso(now.atoms, settled["alpha"], self.positive, tol)
        return TileMapper(lasso, self.tiling, tuple(settled["baseline"]), settled["power"])

    def _tiles_for(self, windows: float) -> int:
        """Count the training tiles of the sample that hold so many windows."""
        return min(math.ceil(windows / self.tiling.windows), self.sample.size - self.sample.n_held)

    @property
    def _n_reviewed(self) -> int:
        return self._tiles_for(max(_REVIEW_WINDOWS * self.n_atoms, _LEAST_REVIEW_WINDOWS))

    def _parts(self, places: range | np.ndarray) -> list:
        return in_parts(places, max(_PART_VALUES // self.tiling.width, 1, len(places) // 32))

    def _next_statistics(self, now: ConvolutionalState, engine: Engine) -> tuple[TileStatistics, int]:
        sample, mapper = self.sample, self.mapper(now, _LEARNING_TOL)
        n_sampled, wanted = (
            sample.size - sample.n_held,
            max(now.seen // _GROWTH, self._tiles_for(_FIRST_WINDOWS * max(self.n_atoms, 8))),
        )
        if sample.is_whole or now.seen < n_sampled:
            count = min(wanted, n_sampled, self.planned - now.seen)
            places = sample.n_held + (now.seen + np.arange(count)) % n_sampled
            return engine._gathered(sample).reduce(mapper.statistics, self._parts(places)), count
        epoch, used = divmod(now.blocks_used, len(engine.blocks))
        blocks = mixed_blocks(sample.shape, sample.seed, epoch)[used:][
            : max(wanted // block_rows(sample.shape[1]), _LEAST_BLOCKS)
        ]
        now.blocks_used += len(blocks)
        return engine.reduce(partial(mapper.of_block, sample), blocks), max(sample.n_train_in(blocks), 1)

    def _begin(self, sample: np.ndarray, threads: int) -> State:
        size, rows = self.tiling.size, sample[self.sample.n_held :]
        varies = np.array([np.nanmax(row) > np.nanmin(row) for row in rows])
        rows = rows[np.argsort(~varies, stable=True)[: 4 * self._n_reviewed]]
        baseline = self.baseline
        if baseline is None:
            baseline = usual_baseline(size) if has_baseline(self.tiling, rows) else ()
        tiles = [tile_values(self.tiling, row, baseline)[0] for row in rows]
        power = usual_power(tiles)
        loud_share = float(np.mean([power_of(tile) > LOUD * power for tile in tiles]))
        tiles = [turned_down(tile, power) for tile in tiles]
        level, suited = level_and_alpha(tiles, size)
        if excess := excess_over(self.start_level, level):
            raise InputError(f"the earlier model's alpha does not suit the signals: {excess}")
        atoms = self.init
        if atoms is None:
            some = tiles[: max(min(_START_VALUES // self.tiling.width, self._n_reviewed), 1)]
            search, random = (
                WaveformSearch(some, size, min(self.alpha or suited, suited), self.positive),
                generator(self.sample.seed, "start"),
            )
            atoms = np.array([search.next_atom(random, 2)[0] for _ in range(self.n_atoms)])
        found = {"suited_alpha": suited, "level": level, "power": power, "loud_share": loud_share}
        settled = json.dumps({"alpha": self.alpha or suited, "baseline": baseline, **found})
        return ConvolutionalState(atoms, settled, np.full(self.n_atoms, -1)).state()

    def _judge(self, now: ConvolutionalState, engine: Engine) -> None:
        """Score the held-out tiles, or else some training tiles, and decide whether to stop."""
        places = range(self.sample.n_held or self._n_reviewed)
        score = engine._gathered(self.sample).reduce(self.mapper(now, SCORING_TOL).score, self._parts(places))
        objective, n_steps = score.objective * math.prod(self.tiling.size), len(now.steps)
        now.scores = np.vstack([now.scores, [now.seen, objective]])
        if self.tol is not None:
            if objective < now.best * (1 - self.tol):
                now.best, now.best_at = objective, n_steps
            is_level = n_steps - now.best_at >= max(n_steps // 4, 3 * _REVIEW_STEPS) and n_steps >= _LEAST_STEPS
            now.stopped = is_level and n_steps - now.changed_at > _REVIEW_STEPS

    def _review(self, state: State, sample: np.ndarray, threads: int) -> State:
        now, count, rows = ConvolutionalState.of(state), self._n_reviewed, sample[self.sample.n_held :]
        mapper, now.reviews = self.mapper(now, _LEARNING_TOL), now.reviews + 1
        # Once the objective has long been level, further changes would only keep training from its end.
        level_for = 0 if self.tol is None else len(now.steps) - now.best_at
        if level_for > 2 * (patience := max(now.best_at // 3, 2 * _REVIEW_STEPS)) + 2 * _REVIEW_STEPS:
            return now.state()
        places = (np.arange(count) + now.reviews * count) % len(rows)
        tiles = list(threaded_map(mapper.solve, [rows[at] for at in places], threads))
        changed, new = recentred(now.atoms, tiles) if self.recentre else {}, {}
        if self.replace_atoms and level_for <= patience:
            random, is_settled = generator(self.sample.seed, "review", now.reviews), now.born < now.reviews - 1
            new = replacements(now.atoms, tiles, is_settled, mapper.lasso.alpha, self.positive, random)
        if not (changed := changed | new):
            return now.state()
        atoms, born, nothing = now.atoms.copy(), now.born.copy(), np.zeros(0)
        atoms[list(changed)], born[list(new)] = list(changed.values()), now.reviews
        fresh = replace(now, pairs=nothing, targets=nothing, skews=nothing, changed_at=len(now.steps))
        return replace(fresh, atoms=atoms, born=born, replaced=now.replaced + len(new)).state()
