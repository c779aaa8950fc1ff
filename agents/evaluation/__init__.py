"""Fresh episodes, confidence bounds, and the verdict on a policy's limits."""

from agents.core.verdict.results import ConstraintResult, Evaluation
from agents.evaluation.verdict import evaluate

__all__ = ["ConstraintResult", "Evaluation", "evaluate"]
