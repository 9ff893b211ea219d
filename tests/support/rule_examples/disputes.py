from functools import partial

import rule_examples

Examples = partial(rule_examples.Examples, is_evaluable=False)
POOL = """(float[N,2,5,8] x) => (float[?,?,?,?] y) {
    y = %s<kernel_shape=[2,3], strides=[2,2], pads=[1,0,1,0], ceil_mode=1>(x) }"""
RESIZE = """(float[%s,2,10,10] x) => (float[?,?,?,?] y) <float[4] by = {1,1,1.9,2}> {
    y = Resize<mode="%s">(x, "", by) }"""

EXAMPLES = {
    "pad-instead-of-ceil-mode": Examples(*(POOL % op for op in ("MaxPool", "AveragePool"))),
    "resize-by-sizes": Examples(RESIZE % (1, "nearest"), RESIZE % ("N", "linear")),
}
