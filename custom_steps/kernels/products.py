"""Matrix products over a table's rows. Arrays hold one column of the table in each row.

Four columns at a time meet the others in registers, which beats BLAS on such thin matrices.
"""

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import BLOCK
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf

APART = 2**40  # for columns that are not among the old ones
LINE = 8  # numbers in a cache line


@kernel
def aligned(count: int, rows: int) -> Array:
    """Zero columns of at least `rows` entries. Each starts a cache line, so no load spans two."""
    size = -(-rows // LINE) * LINE
    memory = np.zeros(count * size + LINE)
    skip = -np.int64(memory.ctypes.data // 8) % LINE
    return memory[skip : skip + count * size].reshape((count, size))


@leaf
def mix(mixing: Array, columns: Array, start: int, size: int, four: Array) -> None:
    """four[:, :size] = mixing[:4] @ columns[:, start:], with `mixing` padded to fours by zeros."""
    o0, o1, o2, o3, last = four[0], four[1], four[2], four[3], len(columns) - 1
    for i in range(size):
        o0[i] = o1[i] = o2[i] = o3[i] = 0.0
    for j in range(0, last + 1, 4):
        c0, c1 = columns[j][start:], columns[min(j + 1, last)][start:]
        c2, c3 = columns[min(j + 2, last)][start:], columns[min(j + 3, last)][start:]
        a, b, c, d = (
            _four(mixing[0], j),
            _four(mixing[1], j),
            _four(mixing[2], j),
            _four(mixing[3], j),
        )
        for i in range(size):
            w, x, y, z = c0[i], c1[i], c2[i], c3[i]
            o0[i] += a[0] * w + a[1] * x + a[2] * y + a[3] * z
            o1[i] += b[0] * w + b[1] * x + b[2] * y + b[3] * z
            o2[i] += c[0] * w + c[1] * x + c[2] * y + c[3] * z
            o3[i] += d[0] * w + d[1] * x + d[2] * y + d[3] * z


@leaf
def _four(row: Array, j: int) -> tuple[float, float, float, float]:
    return row[j], row[j + 1], row[j + 2], row[j + 3]


@leaf
def add_products(four: Array, columns: Array, j: int, start: int, size: int, out: Array) -> None:
    """out[:4, j : j + 2] += four[:, :size] @ columns[j : j + 2, start:].T."""
    u0, u1, u2, u3 = four[0], four[1], four[2], four[3]
    v0, v1 = columns[j][start:], columns[min(j + 1, len(columns) - 1)][start:]
    p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = 0.0
    for r in range(size):
        x, y = v0[r], v1[r]
        p0, p1, p2, p3 = p0 + x * u0[r], p1 + x * u1[r], p2 + x * u2[r], p3 + x * u3[r]
        q0, q1, q2, q3 = q0 + y * u0[r], q1 + y * u1[r], q2 + y * u2[r], q3 + y * u3[r]
    for k, (p, q) in enumerate(((p0, q0), (p1, q1), (p2, q2), (p3, q3))):
        out[k, j] += p
        out[k, j + 1] += q


@kernel
def cross(new: Array, old: Array, weight: Array, within: int) -> Array:
    """new W old', with each new column's own weighted square as one more entry of its row.

    `within` is where `new` starts among the old columns, or `APART`. Symmetry then saves work.
    """
    a, b = len(new), len(old)
    out, weighted = np.zeros((a + 3, b + 2)), aligned(4, BLOCK)
    for start in range(0, len(weight), BLOCK):
        w = weight[start : start + BLOCK]
        for i in range(0, a, 4):
            for k in range(min(4, a - i)):
                source, target, square = new[i + k][start:], weighted[k], 0.0
                for r in range(len(w)):
                    target[r] = w[r] * source[r]
                    square += target[r] * source[r]
                out[i + k, b + 1] += square
            for j in range(0, b, 2):
                if not within <= j < within + i - 1:
                    add_products(weighted, old, j, start, len(w), out[i:])
    result = np.empty((a, b + 1))
    for i in range(a):
        for j in range(b):
            result[i, j] = out[j - within, within + i] if 0 <= j - within < i else out[i, j]
        result[i, b] = out[i, b + 1]
    return result
