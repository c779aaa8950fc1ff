"""Compare agents on tasks over seeds, and report the result."""

from agents.benchmark.report import write_report
from agents.benchmark.runner import run_suite
from agents.benchmark.suite import read_suite

__all__ = ["read_suite", "run_suite", "write_report"]
