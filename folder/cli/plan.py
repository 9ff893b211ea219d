"""`folder plan`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from folder.cli.flags import PATH, fold_flags, json_flag, setting, switch
from folder.cli.terminal import print_json, print_table, say, size_text

if TYPE_CHECKING:
    from folder.planning.memory import Plan

_LISTED = 10


@click.command()
@click.argument("source", metavar="MODEL", type=PATH)
@setting("--alignment", "BYTES", 64, "Of each tensor that is not a view.", type=click.IntRange(1))
@switch("--strided", "Allow views that are not contiguous.")
@click.option("--svg", metavar="FILE", type=PATH, help="Draw offset against time in this file.")
@json_flag
@fold_flags("dim", "input_shape")
def plan(
    source: Path,
    alignment: int,
    strided: bool,
    svg: Path | None,
    as_json: bool,
    options: dict[str, Any],
) -> None:
    """Lay out a model's tensors in one arena."""
    from folder.formats import files, models
    from folder.formats.outputs import check_output
    from folder.planning import plan_memory

    graph = models.load(source)
    if svg:
        check_output(svg, [source, *graph.header.weight_files])
    sizes = {name: options[name] for name in ("dims", "input_shapes")}
    result = plan_memory(graph, alignment=alignment, strided=strided, **sizes)
    if svg:
        with files.replacing(svg) as handle:
            handle.write(result.to_svg().encode())
    if as_json:
        print_json(result.to_dict())
    else:
        _summarize(result)


def _summarize(plan: "Plan") -> None:
    rows = [
        ("arena", plan.size),
        ("lower bound", plan.lower_bound),
        ("without reuse", plan.size_without_reuse),
    ]
    print_table(("", "bytes"), rows)
    excess = plan.size / plan.lower_bound - 1 if plan.lower_bound else 0
    say(f"{len(plan.tensors):,} tensors in {size_text(plan.size)}, {excess:.1%} over the bound")
    say(f"views save {plan.copies_saved:,} copies of {size_text(plan.bytes_saved)} in all")
    reasons = Counter(copy.reason for copy in plan.copies)
    for reason, count in reasons.most_common():
        say(f"{count:,} copied: {reason}")
    for name, reason in list(plan.outside.items())[:_LISTED]:
        say(f"outside the arena: {name} ({reason})")
    if len(plan.outside) > _LISTED:
        say(f"and {len(plan.outside) - _LISTED:,} more outside the arena: see --json")
