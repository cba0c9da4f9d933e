"""Detection metrics of a model or a recipe. Only cross-validation needs torch."""

from asd_edge.evaluation.cross_validation import cross_validate, run_fold
from asd_edge.evaluation.folds import Fold, split_folds
from asd_edge.evaluation.model_evaluation import evaluate_model, select_evaluation_clips
from asd_edge.evaluation.scored_clips import ScoredClip, score_clips
from asd_edge.evaluation.summary import DetectionMetrics, Summary, summarise

__all__ = [
    "DetectionMetrics",
    "Fold",
    "ScoredClip",
    "Summary",
    "cross_validate",
    "evaluate_model",
    "run_fold",
    "score_clips",
    "select_evaluation_clips",
    "split_folds",
    "summarise",
]
