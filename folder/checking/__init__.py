"""Whether two models give the same results."""

from folder.checking.checker import check
from folder.checking.results import Comparison, Inconclusive, Mismatch

__all__ = ["Comparison", "Inconclusive", "Mismatch", "check"]
