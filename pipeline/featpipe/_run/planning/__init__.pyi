from .digests import Digests
from .estimator_checks import check_estimators
from .inputs import RunInputs, training_source
from .memory_checks import check_fit_memory
from .plan import RunPlan, plan_run

__all__ = ["Digests", "RunInputs", "RunPlan", "check_estimators", "check_fit_memory", "plan_run", "training_source"]
