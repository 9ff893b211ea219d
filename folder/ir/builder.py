from folder.ops.builder import GraphBuilder

__all__ = ["GraphBuilder"]
