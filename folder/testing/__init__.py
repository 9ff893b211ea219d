"""Hypothesis strategies and assertions, for testing graph passes and registered ops."""

from folder.testing.examples import Example
from folder.testing.strategies import graphs, tensors

__all__ = ["Example", "graphs", "tensors"]
