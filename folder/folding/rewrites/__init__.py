"""Rewrites that need new nodes."""

from folder.folding.rewrites.engine import Rewriter

__all__ = ["Rewriter"]
