"""What a compiler does after folding: split a graph between engines, and lay out its tensors."""

from folder.planning.memory import plan_memory
from folder.planning.partitions import partition

__all__ = ["partition", "plan_memory"]
