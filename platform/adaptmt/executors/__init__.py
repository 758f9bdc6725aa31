"""Running steps on a cluster. No other package imports Ray."""

import gc
import os

# In a worker, looking for garbage among the objects that imports make takes a fifth of its start.
if "RAY_RAYLET_PID" in os.environ:
    gc.set_threshold(100_000)
