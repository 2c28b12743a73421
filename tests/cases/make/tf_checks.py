"""Writes tf/checks.pb and tf/tpu_checks.pb: graphs that look at their batch `x` before they use it."""

from pathlib import Path

from tensorflow.python.tpu import tpu
from tf_common import tf, tf1


def after(check, value, name=None):
    with tf.control_dependencies([check]):
        return tf.identity(value, name)


def checks(x):
    positive = tf.debugging.assert_positive(x, "a price is negative")
    after(positive, x, "positive")
    after(tf.Assert(tf.reduce_sum(x) < 100, ["the total is too large", x], name="total"), x, "small")
    tf.identity(tf.debugging.check_numerics(tf.math.log(x), "of the logarithm"), "logarithm")

    def halve(turn, value):
        return turn + 1, after(tf.Assert(value[0, 0] >= 1, ["too small to halve"]), value / 2)

    tf.identity(tf.while_loop(lambda turn, _: turn < 3, halve, (0, x))[1], "eighth")

    total = tf1.Variable(0.0, name="takings", use_resource=True)
    tf.group(total.assign_add(tf.reduce_sum(x)), positive, name="add")
    above_total = tf.boolean_mask(x, x[:, 0] > total)
    tf.reduce_sum(tf.debugging.check_numerics(tf.sqrt(above_total), "of the root"), name="sum_of_roots")

    tf.identity(tf.cond(tf.shape(x)[0] > 2, lambda: -x, lambda: x, name="many"), "negated_if_many")
    tf.divide(x, tf.cast(tf.shape(x)[1], x.dtype), "over_width")


def tpu_checks(x):
    def computation(x):
        return after(tf.debugging.assert_positive(x), tf.debugging.check_numerics(x, "on the core"))

    (unchecked,) = tpu.rewrite(computation, [x])
    tf.identity(unchecked, "unchecked")
    tf.debugging.check_numerics(unchecked, "on the host", "checked")


if __name__ == "__main__":
    for build in checks, tpu_checks:
        with tf.Graph().as_default() as graph:
            build(tf1.placeholder(tf.float32, [None, 2], "x"))
        definition = graph.as_graph_def()
        definition.ClearField("debug_info")
        path = Path(__file__).resolve().parents[1] / "tf" / f"{build.__name__}.pb"
        path.write_bytes(definition.SerializeToString(deterministic=True))
