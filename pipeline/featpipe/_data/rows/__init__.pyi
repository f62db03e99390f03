from .copying import FeatureRange, spool_rows
from .shard_source import shards_of, side_files
from .shards import MOST_IN_PLACE, ShardRows, can_stay, coarsest
from .spool import Spool, SpoolFile, SpoolWriter, count_rows, pack, scratch_for
from .stratified import MAX_DRAWS, StratifiedDraw, splitmix64
from .subsets import RowFilter, filter_rows, source_row

__all__ = [
    "MAX_DRAWS",
    "MOST_IN_PLACE",
    "FeatureRange",
    "RowFilter",
    "ShardRows",
    "Spool",
    "SpoolFile",
    "SpoolWriter",
    "StratifiedDraw",
    "can_stay",
    "coarsest",
    "count_rows",
    "filter_rows",
    "pack",
    "scratch_for",
    "shards_of",
    "side_files",
    "source_row",
    "splitmix64",
    "spool_rows",
]
