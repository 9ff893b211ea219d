"""Whatever graph is given a batch, each sample keeps its results. Dims of 1 abound, to mislead."""

import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

import folder


class Program:
    def __init__(self, seed):
        self.random, self.nodes, self.weights = random.Random(seed), [], []
        self.shape = [self.random.choice((1, 2, 3)) for _ in range(self.random.randint(1, 4))]
        self.axis = self.random.randrange(len(self.shape))
        self.shape[self.axis] = 1
        self.values = {"x": tuple(self.shape)}

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape):
        generator = np.random.default_rng(self.random.getrandbits(32))
        return self.constant(generator.normal(size=shape).astype("f"))

    def target(self, shape):
        factors = [size for size in shape if size != 1] + [1] * self.random.randint(0, 2)
        self.random.shuffle(factors)
        if len(factors) > 1 and self.random.random() < 0.5:
            factors[:2] = [factors[0] * factors[1]]
        if factors and self.random.random() < 0.4:
            factors[self.random.randrange(len(factors))] = -1
        return self.constant(np.int64(factors or [1]))

    def step(self):
        pick, (x, shape) = self.random.choice, list(self.values.items())[-1]
        other, axis = pick(list(self.values)), self.random.randrange(len(shape))
        axes, narrow = self.constant([axis]), [pick((1, size)) for size in shape[axis:]]
        pads = [pick((0, 0, 0, 1)) for _ in shape * 2]
        steps = [
            *[lambda: ("Reshape", [x, self.target(shape)], {})] * 3,
            lambda: ("Transpose", [x], {"perm": self.random.sample(range(len(shape)), len(shape))}),
            lambda: (pick(("Squeeze", "Unsqueeze")), [x, axes], {}),
            lambda: (pick(("Flatten", "Softmax")), [x], {"axis": axis}),
            lambda: (pick(("Add", "MatMul")), [x, other], {}),
            lambda: ("Mul", [x, self.weight(*narrow)], {}),
            lambda: ("MatMul", [x, self.weight(shape[-1], pick((1, 2)))], {}),
            lambda: ("Gemm", [self.weight(2, shape[0]), x, self.weight(shape[-1])], {}),
            lambda: ("Concat", [x, pick((other, self.weight(*shape)))], {"axis": axis}),
            lambda: ("ReduceSum", [x, axes], {"keepdims": pick((0, 1))}),
            lambda: ("Gather", [x, self.constant(pick((0, [-1, 0], [[0, -1]])))], {"axis": axis}),
            lambda: (
                "Slice",
                [x, *map(self.constant, ([pick((0, -1))], [pick((1, 2**40))])), axes],
                {},
            ),
            lambda: ("Expand", [x, self.constant([pick((1, 2)), *narrow])], {}),
            lambda: ("Tile", [x, self.constant([pick((1, 1, 2)) for _ in shape])], {}),
            lambda: ("Pad", [x, self.constant(pads)], {}),
        ]
        op, operands, attrs = pick(steps)()
        self.nodes.append(helper.make_node(op, operands, [f"v{len(self.nodes)}"], **attrs))
        try:
            [y] = folder.evaluate(self.graph(), {"x": np.ones(self.shape, "f")}).values()
        except folder.FolderError:
            y = np.ones(())
        if y.ndim and y.size:
            self.values[self.nodes[-1].output[0]] = y.shape
        else:
            self.nodes.pop()

    def graph(self):
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shape)
        y = helper.make_tensor_value_info(self.nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "g", [x], [y], self.weights)
        return folder.from_onnx(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
        )


def test_a_batch_is_right_or_refused():
    accepted = 0
    for seed in range(120):
        program = Program(seed)
        while len(program.nodes) < 2 + seed % 5:
            program.step()
        original, shape, axis = program.graph(), list(program.shape), program.axis
        shape[axis] = "n"
        try:
            result = folder.fold(original, input_shapes={"x": shape}, overwrite_shapes=True).graph
        except folder.FolderError as error:
            assert "because of" in str(error)
            continue
        samples = np.random.default_rng(seed).normal(size=(5, *program.shape)).astype("f")
        alone = [y for x in samples for y in folder.evaluate(original, {"x": x}).values()]
        [got] = folder.evaluate(result, {"x": np.concatenate(samples, axis)}).values()
        [grown] = np.flatnonzero(np.array(got.shape) != alone[0].shape)
        np.testing.assert_allclose(
            got, np.concatenate(alone, grown), 1e-4, 1e-5, err_msg=f"{seed=}"
        )
        accepted += 1
    assert accepted > 20
