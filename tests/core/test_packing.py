import gc
import tracemalloc

import numpy as np

from streamdrift.core.packing import pack


def test_packing_leaves_no_copy_for_the_collector_to_free():
    state = {"values": np.zeros(2**20)}
    gc.disable()
    tracemalloc.start()
    try:
        size = len(pack(state))
        assert tracemalloc.get_traced_memory()[0] < size / 10
    finally:
        tracemalloc.stop()
        gc.enable()
