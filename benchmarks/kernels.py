"""The numba kernels beside their NumPy twins, on 16 M elements: python benchmarks/kernels.py."""

import statistics
import timeit

import ml_dtypes
import numpy as np

from folder_kernels import NUMPY, Kernels, reusing_buffers
from folder_kernels.dispatch import START_BYTES

SIDE = 4096
FLOAT16, BFLOAT16, FLOAT32 = map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32))


def cases():
    """By name: the kernel, its arguments, and the bytes that it reads and writes."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((SIDE, SIDE), np.float32)
    half, brain = x.astype(FLOAT16), x.astype(BFLOAT16)
    small, column, rows = (x * 20).astype(np.int8), x[:, :1].copy(), rng.permutation(SIDE)
    n = x.size
    return {
        "transpose float32": ("transpose", (x, None), 8 * n),
        "transpose float16": ("transpose", (half, None), 4 * n),
        "cast to float16": ("cast", (x, FLOAT16), 6 * n),
        "cast from float16": ("cast", (half, FLOAT32), 6 * n),
        "cast to bfloat16": ("cast", (x, BFLOAT16), 6 * n),
        "cast from bfloat16": ("cast", (brain, FLOAT32), 6 * n),
        "dequantise int8": ("dequantize", (small, column, small[:, :1].copy()), 5 * n),
        "multiply by a column": ("binary", ("multiply", x, column), 8 * n),
        "add a row": ("binary", ("add", x, x[0]), 8 * n),
        "gather rows": ("gather", (x, rows, 0), 8 * n),
        "gather columns": ("gather", (x, rows, 1), 8 * n),
        "sum of rows": ("reduce", ("add", x, [1]), 4 * n),
        "sum of columns": ("reduce", ("add", x, [0]), 4 * n),
        "maximum of rows": ("reduce", ("maximum", x, [1]), 4 * n),
        "* concat": ("concat", ([x[: SIDE // 2]] * 2, 1), 8 * n),
        "* where": ("where", (x > 0, x, column), 9 * n),
        "* less": ("binary", ("less", x, column), 5 * n),
        "* sqrt": ("unary", ("sqrt", np.abs(x)), 8 * n),
        "* exp": ("unary", ("exp", x), 8 * n),
        "* exp float16": ("unary", ("exp", half), 4 * n),
        "* running sum": ("scan", ("add", x, 1), 8 * n),
    }


def seconds(function, *arguments):
    function(*arguments)
    return statistics.median(timeit.repeat(lambda: function(*arguments), number=1, repeat=7))


def main():
    source, target = np.ones(SIDE**2, np.float32), np.empty(SIDE**2, np.float32)
    memcpy = 2 * source.nbytes / seconds(np.copyto, target, source)
    print(f"memcpy on one core moves {memcpy / 1e9:.1f} GB/s, reads and writes counted\n")
    print("| kernel | NumPy ms | numba ms | times NumPy | of memcpy | `auto` takes |")
    print("|---|--:|--:|--:|--:|---|")
    ratios = []
    for name, (kernel, arguments, size) in cases().items():
        auto = Kernels("auto")
        auto.expect("copy", [FLOAT32], START_BYTES)
        with reusing_buffers():
            slow, fast = (
                seconds(getattr(k, kernel), *arguments) for k in (NUMPY, Kernels("numba"))
            )
            getattr(auto, kernel)(*arguments)
        ratios += [] if name.startswith("*") else [slow / fast]
        choice = "numba" if auto.compiled_calls else "NumPy"
        times = f"{slow * 1e3:.1f} | {fast * 1e3:.1f} | {slow / fast:.1f}"
        print(f"| {name} | {times} | {size / fast / memcpy:.0%} | {choice} |", flush=True)
    print(f"\ngeometric mean without the starred rows: {statistics.geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
