"""A fold's report as one HTML page. The model's text is in it as JSON alone, never as markup."""

import base64
import hashlib
import json
import re
from importlib.resources import files
from typing import Any

from folder.cli.page_graphs import graph_data
from folder.folding.driver import Folded
from folder.folding.report.report import FORMAT_VERSION
from folder.ir.graph import Graph

_WEIGHTS_SHOWN = 10
_CAUSES_SHOWN = 3


def render(original: Graph, folded: Folded, title: str, bytes_after: int) -> bytes:
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    [script] = re.findall(r"<script>(.*?)</script>", template, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # Without a "<", no name can end the element that holds the data.
    data = json.dumps(_data(original, folded, title, bytes_after), separators=(",", ":")).replace(
        "<", r"\u003c"
    )
    return template.replace("$DIGEST", digest).replace("$DATA", data).encode()


def _data(original: Graph, folded: Folded, title: str, bytes_after: int) -> dict[str, Any]:
    report = folded.report
    # Most strings repeat, so decisions hold indices into a table.
    texts: dict[str | None, int] = {None: 0}
    decisions = [texts.setdefault(x, len(texts)) for decision in report.decisions for x in decision]
    graphs = graph_data(
        original, folded.graph, report.decisions, lambda text: texts.setdefault(text, len(texts))
    )
    return {
        "format_version": FORMAT_VERSION,
        "title": title,
        "bytes": [report.bytes_before, bytes_after],
        "ops": report.op_changes,
        "weights": {
            fate: {
                "count": len(sizes),
                "bytes": sum(size for _, size in sizes),
                "largest": sizes[:_WEIGHTS_SHOWN],
            }
            for fate, sizes in report.weights.items()
        },
        "obstacles": [
            vars(each) | {"causes": each.causes[:_CAUSES_SHOWN], "count": len(each.causes)}
            for each in report.obstacles
        ],
        "unsupported": [vars(each) for each in report.unsupported],
        "float32": [vars(each) for each in report.float32_regions],
        "assumptions": report.assumptions,
        "texts": list(texts),
        "decisions": decisions,
        **graphs,
    }
