"""The derivatives of activations, with PyTorch's choices at their kinks."""

from tvmbench.kernels.activations import activate
from tvmbench.kernels.writer import Expr, Writer
from tvmbench.workloads import Activation

KNOWN_BY_RESULT = ("relu", "clip")  # their result can stand in for their argument


def times_slope(code: Writer, activation: Activation | None, x: Expr, gradient: Expr) -> Expr:
    """The gradient before an activation of `x`, given that after it."""
    if activation is None:
        return gradient
    x, gradient, lanes = code.let(x), code.let(gradient), code.lanes(x)

    def constant(value: float) -> Expr:
        return code.constant(value, lanes)

    def between(low: float, high: float, inside: Expr, above: Expr) -> Expr:
        upper = code.select(x < constant(high), inside, above)
        return code.select(x > constant(low), upper, constant(0))

    alpha, beta = activation.alpha, activation.beta
    match activation.kind:
        case "relu":
            return code.select(x > constant(0), gradient, constant(0))
        case "leaky_relu":
            return code.select(x > constant(0), gradient, gradient * constant(alpha))
        case "clip":
            return between(alpha, beta, gradient, constant(0))
        case "hard_sigmoid":
            slope = gradient * constant(alpha)
            return between(-beta / alpha, (1 - beta) / alpha, slope, constant(0))
        case "hard_swish":
            return between(-3, 3, gradient * (x * constant(1 / 3) + constant(0.5)), gradient)
    sigmoid = code.let(activate(code, Activation("sigmoid"), x))
    rest = constant(1) - sigmoid
    return gradient * sigmoid * {"sigmoid": rest, "silu": x * rest + constant(1)}[activation.kind]
