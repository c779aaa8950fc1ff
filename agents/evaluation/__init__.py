"""Fresh episodes, confidence bounds, and the verdict on a policy's limits."""

from agents.core.verdict.results import ConstraintResult, Evaluation
from agents.evaluation.verdict import certify, evaluate
from agents.evaluation.verification import Verification, verify

__all__ = ["ConstraintResult", "Evaluation", "Verification", "certify", "evaluate", "verify"]
