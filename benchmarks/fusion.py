"""ONNX Runtime's latency on each fused model beside the unfused one.

    python benchmarks/fusion.py FOLDER [MODEL...]

Each MODEL.onnx in the folder needs sample inputs beside it, as MODEL.feed0.npz. Both models are
folded. They take turns, and each figure is a median. The output is a Markdown table.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import folder

LEVELS = {
    "none": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
LEAST_RUNS = 5


def session(path, level, threads):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = level, 3
    options.intra_op_num_threads = threads
    # An idle session would otherwise spin on the cores that the other one needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def milliseconds(sessions, feed, seconds):
    for each in sessions:
        each.run(None, feed)
    times, end = [[] for _ in sessions], time.perf_counter() + seconds
    while len(times[0]) < LEAST_RUNS or time.perf_counter() < end:
        for each, own in zip(sessions, times):
            start = time.perf_counter()
            each.run(None, feed)
            own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def row(source, options):
    graph, feed = folder.load(source), dict(np.load(source.with_suffix(".feed0.npz")))
    results = folder.fold(graph), folder.fold(graph, fuse=True, opset=options.opset)
    nodes = " → ".join(f"{each.report.nodes_after:,}" for each in results)
    cells = [source.stem, str(results[1].graph.header.opsets[""]), nodes]
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, name) for name in ("unfused.onnx", "fused.onnx")]
        for result, path in zip(results, paths):
            folder.save(result.graph, path)
        for level in LEVELS.values():
            sessions = [session(path, level, options.threads) for path in paths]
            before, after = milliseconds(sessions, feed, options.seconds)
            cells.append(f"{before:.3g} → {after:.3g} ({after / before - 1:+.0%})")
            del sessions
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", help="names without .onnx; by default, all")
    parser.add_argument("--opset", type=int, default=23)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3, help="for each model and level")
    options = parser.parse_args()
    names = options.models or sorted(path.stem for path in options.folder.glob("*.onnx"))
    sources = [options.folder / f"{name}.onnx" for name in names]
    for needed in (x for path in sources for x in (path, path.with_suffix(".feed0.npz"))):
        if not needed.is_file():
            parser.error(f"there is no {needed}")
    header = ["model", "opset", "nodes", *(f"ms, optimisations: {level}" for level in LEVELS)]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for source in sources:
        print("|", " | ".join(row(source, options)), "|", flush=True)


if __name__ == "__main__":
    main()
