from .coded_model import CodedModel
from .pages import explore
from .statistics import atom_stats, survey_atom, top_examples
from .survey import AtomSurvey, SurveyPlan

__all__ = ["AtomSurvey", "CodedModel", "SurveyPlan", "atom_stats", "explore", "survey_atom", "top_examples"]
