"""Loaded by every Python of the test cluster, whose workers then compute on the CPU.

While the file `strict` lies beside this one, they check their GPUs as a real worker does.
"""

import runpy
import sys
from pathlib import Path
from types import ModuleType


def real(name):
    file = Path(sys.modules["adaptmt.executors"].__file__).with_name("devices.py")
    return runpy.run_path(str(file))[name]


def use_device(has_gpu):
    if Path(__file__).with_name("strict").exists():
        real("use_device")(has_gpu)


stand_in = sys.modules["adaptmt.executors.devices"] = ModuleType("adaptmt.executors.devices")
stand_in.use_device, stand_in.why_no_gpu = use_device, lambda: real("why_no_gpu")()
