"""matmul_v2 and mul in float64."""

import numpy as np
from numpy.typing import NDArray


def matmul_v2(
    x: NDArray[np.float64], y: NDArray[np.float64], *, trans_x: bool, trans_y: bool
) -> NDArray[np.float64]:
    left = x.mT if trans_x and x.ndim > 1 else x
    right = y.mT if trans_y and y.ndim > 1 else y
    return np.asarray(left @ right)


def mul(
    x: NDArray[np.float64], y: NDArray[np.float64], *, x_num_col_dims: int, y_num_col_dims: int
) -> NDArray[np.float64]:
    rows, inner, columns = (
        x.shape[:x_num_col_dims],
        y.shape[:y_num_col_dims],
        y.shape[y_num_col_dims:],
    )
    return np.tensordot(x.reshape(rows + inner), y.reshape(inner + columns), axes=len(inner))
