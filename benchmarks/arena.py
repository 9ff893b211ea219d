"""How close the arena comes to its lower bound. Prints a Markdown table.

    python benchmarks/arena.py MODEL... [--light NAME...] [--size N] [--fold-all]
        [--strided]

Each input's first dynamic dim is set to 1, and any other to `--size`.
"""

import argparse
from pathlib import Path

import onnx

import folder

LIGHT_MODELS = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def fixed_shapes(graph: folder.Graph, size: int) -> dict[str, list[int]]:
    return {
        value.name: [
            dim if isinstance(dim, int) else size if axis else 1
            for axis, dim in enumerate(value.declared.type.shape)
        ]
        for value in graph.inputs
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--light", nargs="*", default=[], help="models that onnx ships")
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--strided", action="store_true")
    parser.add_argument("--fold-all", action="store_true", help="fold with no limit on growth")
    arguments = parser.parse_args()
    print(
        "| model | tensors | arena | lower bound | excess | in place | without reuse "
        "| copies saved |"
    )
    print("|---|" + "--:|" * 7)
    light = [LIGHT_MODELS / f"light_{name}.onnx" for name in arguments.light]
    for path in [*arguments.models, *light]:
        graph = folder.load(path)
        # A light model makes its weights with ConstantOfShape. They are not activations.
        growth = None if path in light or arguments.fold_all else "auto"
        shapes = fixed_shapes(graph, arguments.size)
        folded = folder.fold(graph, input_shapes=shapes, max_growth=growth).graph
        plan = folder.plan_memory(folded, strided=arguments.strided)
        in_place = folder.plan_memory(folded, strided=arguments.strided, in_place=True)
        outside = f" (and {len(plan.outside)} outside)" if plan.outside else ""
        print(
            f"| {path.stem} | {len(plan.tensors):,}{outside} | {plan.size:,} "
            f"| {plan.lower_bound:,} | {plan.size / plan.lower_bound - 1:.2%} "
            f"| {in_place.size:,} | {plan.size_without_reuse:,} | {plan.copies_saved:,} |"
        )


if __name__ == "__main__":
    main()
