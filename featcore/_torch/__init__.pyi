from .arrays import DeviceArray, tensor_on
from .devices import (
    NATIVE,
    batch_rows,
    check_device,
    count_gpus,
    current_device,
    import_torch,
    is_on_device,
    require_device,
    rows_that_fit,
    to_host,
    using_device,
    wanted_device,
)
from .greedy import MatchingPursuit, OrthogonalPursuit
from .kernels import adam, group_cuts, moments, paired_products, row_norms, sparse_product, top_k, zeros_beside
from .modules import AffineModule, HostCoder, LayerModule, ModelModule, NetworkCoder, SearchingCoder, ShrinkingCoder
from .penalised import ActiveSetLasso, ReweightedLasso
from .placing import to_device
from .search import BatchSearch, UnitAtoms

__all__ = [
    "NATIVE",
    "ActiveSetLasso",
    "AffineModule",
    "BatchSearch",
    "DeviceArray",
    "HostCoder",
    "LayerModule",
    "MatchingPursuit",
    "ModelModule",
    "NetworkCoder",
    "OrthogonalPursuit",
    "ReweightedLasso",
    "SearchingCoder",
    "ShrinkingCoder",
    "UnitAtoms",
    "adam",
    "batch_rows",
    "check_device",
    "count_gpus",
    "current_device",
    "group_cuts",
    "import_torch",
    "is_on_device",
    "moments",
    "paired_products",
    "require_device",
    "row_norms",
    "rows_that_fit",
    "sparse_product",
    "tensor_on",
    "to_device",
    "to_host",
    "top_k",
    "using_device",
    "wanted_device",
    "zeros_beside",
]
