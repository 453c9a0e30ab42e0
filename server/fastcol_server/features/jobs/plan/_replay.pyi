import numpy as np
from numpy.typing import NDArray

def replay(
    arrivals: NDArray[np.float64],
    durations: NDArray[np.float64],
    gpus: NDArray[np.float64],
    nodes: int,
    node_gpus: int,
    target_s: float = ...,
    late_max: int = ...,
) -> NDArray[np.float64] | None: ...
