"""A fault that small inputs cannot show."""

import folder
from text_models import model, noise


def test_a_wrong_weight_deep_in_a_strided_network_is_seen():
    halvings = " ".join(f"x{i + 1} = Conv<strides=[2,2]>(x{i}, one)" for i in range(5))
    text = f"""(float[N,1,H,W] x0) => (float[N,1,?,?] y) <float[1,1,1,1] one = {{1}}> {{
        {halvings} y = Conv<pads=[1,1,1,1]>(x5, w) }}"""
    wrong = noise(1, 1, 3, 3)
    wrong[0, 0, 0, 0] = 0
    assert not folder.check(model(text, w=noise(1, 1, 3, 3)), model(text, w=wrong)).ok
