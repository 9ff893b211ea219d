"""Count the nodes that folder and onnxsim leave in fresh PyTorch exports, and compare results.

    python benchmarks/export_models.py FOLDER
    python benchmarks/exports.py FOLDER [--ops]

Both tools run at their defaults. Constant nodes are not counted, and nodes in bodies are. The exit
status is 1 if ONNX Runtime gives other results for a model of folder's than for the original.
"""

import argparse
import os
import statistics
import sys
from collections import Counter, defaultdict
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import onnxsim
from onnxruntime.capi import onnxruntime_pybind11_state as errors

import folder

REFUSALS = (errors.Fail, errors.InvalidArgument, errors.RuntimeException)


def op_counts(graph):
    counts = Counter(node.op_type for node in graph.node if node.op_type != "Constant")
    bodies = (each.g for node in graph.node for each in node.attribute if each.HasField("g"))
    return sum(map(op_counts, bodies), counts)


def run(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})


def verdict(original, result, feeds):
    """An exporter may write a size that it saw into a dynamic model, which then refuses others."""
    compared = 0
    for feed in feeds:
        try:
            wanted = run(original, feed)
        except REFUSALS:
            continue
        for want, got in zip(wanted, run(result, feed), strict=True):
            if want.shape != got.shape or not np.allclose(got, want, rtol=1e-3, atol=1e-4):
                return "different"
        compared += 1
    return "ok" if compared else "not run"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ops", action="store_true", help="list folder's surplus of each op")
    options = parser.parse_args()
    if not (paths := sorted(options.folder.glob("*.onnx"))):
        parser.error(f"{options.folder} has no models; see export_models.py")
    ratios, verdicts = defaultdict(list), set()
    print(f"{'model':24}{'nodes':>8}{'onnxsim':>8}{'folder':>8}{'ratio':>7}  results")
    for path in paths:
        original = onnx.load(path)
        result, peer = folder.simplify(original), onnxsim.simplify(onnx.load(path))[0]
        before, theirs, ours = (op_counts(each.graph) for each in (original, peer, result))
        feeds = map(np.load, sorted(path.parent.glob(f"{path.stem}.feed*.npz")))
        verdicts.add(found := verdict(original, result, feeds))
        ratio = ours.total() / theirs.total()
        ratios[path.stem.rpartition("-")[2]].append(ratio)
        counts = "".join(f"{each.total():8}" for each in (before, theirs, ours))
        surplus = f"  {dict(ours - theirs)}" if options.ops else ""
        print(f"{path.stem:24}{counts}{ratio:7.2f}  {found}{surplus}", flush=True)
    for shapes, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"{shapes}: {len(found)} models, geometric mean {mean:.3f}, worst {max(found):.3f}")
    sys.exit(verdicts != {"ok"})


if __name__ == "__main__":
    main()
