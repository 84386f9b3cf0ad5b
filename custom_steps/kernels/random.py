"""Random numbers from a four-word state, which costs nothing to pass into a kernel."""

import math

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import exp
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf

LAYERS, TAIL, LAYER_AREA = 256, 3.6541528853610088, 0.00492867323397465


def _ziggurat() -> Array:
    """The half-widths of the layers of equal area under exp(-x^2 / 2), widest first."""
    edges = [LAYER_AREA / math.exp(-(TAIL**2) / 2), TAIL]
    while len(edges) < LAYERS:
        edges.append(
            math.sqrt(-2 * math.log(LAYER_AREA / edges[-1] + math.exp(-(edges[-1] ** 2) / 2)))
        )
    return np.array([*edges, 0.0])


EDGES = _ziggurat()


def new_state(rng: np.random.Generator) -> Array:
    return np.random.SFC64(rng.integers(2**63)).state["state"]["state"].copy()


@leaf
def bits(state: Array) -> np.uint64:
    """The next word of NumPy's SFC64 generator."""
    a, b, c = state[0], state[1], state[2]
    word = a + b + state[3]
    state[0] = b ^ (b >> np.uint64(11))
    state[1] = c + (c << np.uint64(3))
    state[2] = ((c << np.uint64(24)) | (c >> np.uint64(40))) + word
    state[3] += np.uint64(1)
    return word


@leaf
def uniform(state: Array) -> float:
    """Uniform on the open interval (0, 1)."""
    return (np.int64(bits(state) >> np.uint64(12)) + 0.5) * 2.0**-52


@leaf
def exponential(state: Array) -> float:
    return -math.log(uniform(state))


@leaf
def accept(state: Array, log_ratio: float) -> bool:
    """Metropolis's test, which a NaN fails."""
    return log_ratio >= 0 or uniform(state) < math.exp(log_ratio)


@leaf
def normal(state: Array) -> float:
    """Marsaglia and Tsang's ziggurat."""
    while True:
        word = np.int64(bits(state))
        layer = word & (LAYERS - 1)
        x = ((word >> 11) + 0.5) * 2.0**-52 * EDGES[layer]
        if abs(x) < EDGES[layer + 1]:
            return x
        if layer == 0:
            while True:
                beyond = exponential(state) / TAIL
                if 2 * exponential(state) > beyond**2:
                    return math.copysign(TAIL + beyond, x)
        low, high = math.exp(-(EDGES[layer] ** 2) / 2), math.exp(-(EDGES[layer + 1] ** 2) / 2)
        if low + uniform(state) * (high - low) < math.exp(-(x**2) / 2):
            return x


@leaf
def gamma(state: Array, shape: float) -> float:
    """Marsaglia and Tsang's method, with unit rate. Never exactly zero."""
    d = shape + (2 / 3 if shape < 1 else -1 / 3)
    c = 1 / math.sqrt(9 * d)
    for _ in range(1000):
        x, u = normal(state), uniform(state)
        v = (1 + c * x) ** 3
        if v > 0 and (u < 1 - 0.0331 * x**4 or math.log(u) < x**2 / 2 + d * (1 - v + math.log(v))):
            return max(d * v * (uniform(state) ** (1 / shape) if shape < 1 else 1.0), 1e-300)
    return math.nan


@leaf
def truncated_normal(state: Array, low: float, high: float) -> float:
    """A standard normal within (low, high), by Robert's (1995) three rejection samplers."""
    if not low < high:
        return low
    sign = 1.0
    if low + high < 0:
        low, high, sign = -high, -low, -1.0
    nearest = max(low, 0.0)
    if (high - low) * (1 + nearest) < 1.8:
        while True:
            x = low + (high - low) * uniform(state)
            u, drop = uniform(state), (x - nearest) * (x + nearest) / 2
            if u < 1 - drop or u < math.exp(-drop):
                return sign * x
    if low < 0.7:
        while True:
            x = normal(state)
            x = abs(x) if low >= 0 else x
            if low < x < high:
                return sign * x
    if low > 1e8:
        return sign * low
    rate = (low + math.sqrt(low**2 + 4)) / 2
    while True:
        x = low + exponential(state) / rate
        u, drop = uniform(state), (x - rate) ** 2 / 2
        if x < high and (u < 1 - drop or u < math.exp(-drop)):
            return sign * x


@leaf
def choose(state: Array, log_weights: Array) -> int:
    """An index in proportion to exp(log_weights), which it overwrites. NaN counts as no weight."""
    top = -math.inf
    for value in log_weights:
        top = value if value > top else top
    total = 0.0
    for k in range(len(log_weights)):
        total += exp(log_weights[k] - top) if log_weights[k] > top - 40 else 0.0
        log_weights[k] = total
    target = uniform(state) * total
    for k in range(len(log_weights)):
        if target < log_weights[k]:
            return k
    return 0


@kernel
def permutation(state: Array, size: int) -> Array:
    order = np.empty(size, np.int64)
    for i in range(size):
        j = int(uniform(state) * (i + 1))
        order[i] = order[j]
        order[j] = i
    return order
