"""The symbols that stand for the unknown dims of one model."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from folder.analysis.annotations import may_be_stale
from folder.ir import dims
from folder.ir.dims import Dim
from folder.ir.facts import UNKNOWN, Fact, Type, UntrustedName, bounds_of, with_symbols
from folder.ir.graph import Graph
from folder.ir.names import Namespace
from folder.ir.nodes import ProvedPort, Value
from folder.ops.registry import dialect_of


class Symbols:
    def __init__(self) -> None:
        self.by_name: dict[str, Dim] = {}
        """The inputs' dims. An untrusted name that several have stands for the first of them."""
        self.outlived_proof = False
        """Whether a value has kept a dim that its operands no longer show."""
        self._untrusted: set[str] = set()
        self._variants: dict[tuple[str | Dim, bool], Dim] = {}
        self._owners: dict[Dim, Value] = {}

    def of_inputs(self, inputs: Sequence[Value]) -> dict[Value, Fact]:
        """What the declarations say. Dims with one trusted name get one symbol.

        Any other dim gets its own. If its name is not unique, the symbol is called after the
        input too: `image.batch` and `text.batch`.
        """
        types = {x: (x.declared and x.declared.type) or Type(kind="unknown") for x in inputs}
        names = [dim for each in types.values() for dim in each.shape or () if isinstance(dim, str)]
        counts, space = Counter(names), Namespace(names)
        trusted_names = [name for name in names if not isinstance(name, UntrustedName)]
        self._untrusted |= counts.keys() - trusted_names
        self.by_name |= {name: dims.symbol(name, *bounds_of(name)) for name in trusted_names}

        def dim_of(value: Value, dim: int | str | None) -> Dim | None:
            if not isinstance(dim, UntrustedName):
                return self.by_name[dim] if isinstance(dim, str) else dim
            name = dim if counts[dim] == 1 else space.fresh(f"{value.name}.{dim}")
            self.by_name[name] = symbol = dims.symbol(name, label=dim)
            self.by_name.setdefault(dim, symbol)
            return symbol

        return {
            x: with_symbols(_fact(each, [dim_of(x, dim) for dim in each.shape or ()]))
            for x, each in types.items()
        }

    def positive(self, dim: Dim) -> Dim:
        """The symbol for an input's `dim` where it cannot be 0."""
        symbol = dims.symbol(dims.name_of(dim), 1, dims.bounds(dim)[1], label=dims.label_of(dim))
        return self._variants.setdefault((dim, True), symbol)

    def common(self, label: str, *, positive: bool) -> Dim:
        """The symbol for all input dims declared as `label`, once they are proved equal."""
        symbol = dims.symbol(UntrustedName(label), low=int(positive))
        return self._variants.setdefault((label, positive), symbol)

    def adopt(self, facts: Iterable[Fact]) -> None:
        """Let names stand for the dims of these inputs, of which more or less is now proved."""
        sizes = [dim for fact in facts for dim in fact.shape or ()]
        self.by_name |= {name: dim for dim in reversed(sizes) if (name := dims.label_of(dim))}
        self.by_name |= {name: dim for dim in sizes if (name := dims.name_of(dim))}

    def believed(
        self,
        graph: Graph,
        value: Value,
        operands: Sequence[Fact | None],
        *,
        doubts_sizes: bool = False,
    ) -> Fact:
        """What can be believed of the annotation of `value`, an output of an unknown op.

        `operands` are the facts of the op's operands. With `doubts_sizes`, no size is believed.
        """
        declared = value.declared and dialect_of(graph.header).declared_type(value.declared)
        if not declared:
            return UNKNOWN
        if isinstance(value.declared, ProvedPort):
            return _fact(declared, [self._resolved(dim) for dim in declared.shape or ()])
        if doubts_sizes or may_be_stale(graph, value, operands):
            return _fact(declared, [None] * len(declared.shape or ()))
        shape = (None if dim in self._untrusted else dim for dim in declared.shape or ())
        return _fact(declared, [self._resolved(dim) for dim in shape])

    def _resolved(self, dim: int | str | None) -> Dim | None:
        return self.by_name.get(dim) if isinstance(dim, str) else dim

    def completed(self, value: Value, fact: Fact) -> Fact:
        """A new fact for `value`. An unknown dim stays what it was, or else gets a symbol."""
        fact = fact._replace(source=None) if fact.source else fact
        if not fact.shape or None not in fact.shape:
            return fact
        complete = with_symbols(fact, value.fact)
        for said, dim in zip(fact.shape, complete.shape or ()):
            if said is None and value.fact.rank != fact.rank:
                self._owners[dim] = value
            elif said is None and self._owners.get(dim) is not value:
                self.outlived_proof = True
        return complete

    def forget(self) -> None:
        self._owners, self.outlived_proof = {}, False


def _fact(declared: Type, sizes: Sequence[Dim | None]) -> Fact:
    is_ranked = declared.shape is not None and declared.kind == "tensor"
    shape: Any = tuple(sizes) if is_ranked else None
    return Fact(declared.dtype, shape, None, declared.kind, declared.layout)
