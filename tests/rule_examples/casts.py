from rule_examples import Examples

EXAMPLES = {
    "cancel-casts": Examples(
        "(float[N] x) => (float[N] y) { d = Cast<to=11>(x)  f = Cast<to=1>(d)  y = Neg(f) }",
        near_misses=[
            "(float[N] x) => (float[N] y) { h = Cast<to=10>(x)  f = Cast<to=1>(h)  y = Neg(f) }"
        ],
    ),
    "cast-to-known-type": Examples(
        "(float[N] x, double[2] z) => (double[N] y) { y = CastLike(x, z) }"
    ),
}
