from .dask_engine import FAN_IN, DaskEngine
from .dask_rows import DaskRows
from .forking import forking_workers
from .limits import exhausted_limit, memory_limit
from .memory import MemoryNeed
from .progress import noting_warnings, stage_meter
from .provider import ClusterProvider, cluster, local_cluster, process_cluster, process_count, reporting_cluster_faults
from .requirements import installed_version, packages
from .resumable_tasks import count_whole, run_resumable
from .stage_context import StageContext, shown_stage
from .worker_checks import check_workers
from .workers import FAN_OUT, HEAVY_BYTES, MAX_TASK_BLOCKS, OpaqueResult, Workers, pickled_size

__all__ = [
    "FAN_IN",
    "FAN_OUT",
    "HEAVY_BYTES",
    "MAX_TASK_BLOCKS",
    "ClusterProvider",
    "DaskEngine",
    "DaskRows",
    "MemoryNeed",
    "OpaqueResult",
    "StageContext",
    "Workers",
    "check_workers",
    "cluster",
    "count_whole",
    "exhausted_limit",
    "forking_workers",
    "installed_version",
    "local_cluster",
    "memory_limit",
    "noting_warnings",
    "packages",
    "pickled_size",
    "process_cluster",
    "process_count",
    "reporting_cluster_faults",
    "run_resumable",
    "shown_stage",
    "stage_meter",
]
