"""`folder fold`."""

import itertools
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from folder.cli.flags import AsJson, with_fold_options
from folder.cli.terminal import print_json, print_table, progress_bar, say, size_text

if TYPE_CHECKING:
    from folder.folding.driver import Folded
    from folder.folding.report import Report
    from folder.ir.graph import Graph


@with_fold_options
def fold(
    source: Annotated[Path, Argument(metavar="IN", help="An ONNX model or a frozen GraphDef.")],
    target: Annotated[Path, Argument(metavar="OUT", help="Where the result goes. It may be IN.")],
    *,
    as_json: AsJson = False,
    external_data: Annotated[
        bool | None,
        Option(
            "--external-data/--no-external-data",
            help="Put weights in a file of their own. Default: as in IN, or if over 2 GB.",
        ),
    ] = None,
    data_file: Annotated[
        str | None, Option(metavar="NAME", help="That file's name. Default: OUT.data.")
    ] = None,
    size_threshold: Annotated[
        int, Option(metavar="BYTES", min=0, help="Smaller weights stay in the model.")
    ] = 1024,
    options: dict[str, Any],
) -> None:
    """Fold a model, and write a smaller one that gives the same results."""
    from folder.formats import files, models

    start = time.perf_counter()
    files.check_writable(target)
    folded = fold_with_progress(models.load(source), options)
    with progress_bar("writing") as update:
        size = models.save(folded.graph, target, data_file or external_data, size_threshold, update)
    seconds = time.perf_counter() - start
    if as_json:
        print_json(folded.report.to_dict() | {"bytes_after": size, "seconds": round(seconds, 3)})
    else:
        _summarize(folded.report, size, seconds)


def fold_with_progress(graph: "Graph", options: dict[str, Any]) -> "Folded":
    from folder.folding import driver
    from folder.folding.options import Options
    from folder.folding.run import Controls

    visits, total = itertools.count(), len(graph.digraph)
    with progress_bar("folding") as update:
        controls = Controls(progress=lambda: update(next(visits), total))
        return driver.fold(graph, Options(**options), controls)


def _summarize(report: "Report", size: int, seconds: float) -> None:
    before, after = Counter(report.ops_before), Counter(report.ops_after)
    ops = sorted(before | after, key=lambda op: (after[op] - before[op], -before[op], op))
    rows = [(op, before[op], after[op]) for op in ops]
    print_table(("op", "before", "after"), [*rows, ("all", before.total(), after.total())])
    say(f"{size_text(report.bytes_before)} -> {size_text(size)} in {seconds:.2f} s")
    work = {path: sum(by_op.values()) for path, by_op in report.computed_bytes.items()}
    say(f"computed {size_text(work['numba'])} with numba and {size_text(work['numpy'])} with NumPy")
    stayed = (d for d in report.decisions if d.flag and d.reason != "input")
    for flag, count in Counter(decision.flag for decision in stayed).most_common():
        say(f"{count:,} of the nodes left depend on {flag}: see `folder explain`")
