import gc
import weakref

import numpy as np
import torch

from cuda_ops.runtime import Floats, kernel


def test_a_first_launch_keeps_no_argument_alive():
    @kernel
    def fill(values: Floats) -> None:
        for index in range(values.shape[0]):
            values[index] = 1.0

    array = np.zeros(3, np.float32)
    reference = weakref.ref(array)
    gc.disable()
    try:
        fill(torch.from_numpy(array))
        assert array.all()
        del array
        assert reference() is None
    finally:
        gc.enable()
