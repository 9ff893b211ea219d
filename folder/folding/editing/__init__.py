"""Every change that a fold makes to a graph. Each is charged, recorded and refills the worklist."""

from folder.folding.editing.editor import Editor
from folder.folding.editing.pruner import FOLDED_SUFFIX, has_no_effects, mentions

__all__ = ["FOLDED_SUFFIX", "Editor", "has_no_effects", "mentions"]
