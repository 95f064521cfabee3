"""One sample of PyOpenCL's cache: DEVICE launch|build FILE"""

import json
import sys
import time
from pathlib import Path

import numpy
import pyopencl as cl
import pyopencl.cache  # Imported on first use otherwise, inside the measured time.


def sample(name: str, launch: str, file: Path) -> dict[str, float]:
    devices = (device for platform in cl.get_platforms() for device in platform.get_devices())
    context = cl.Context([next(device for device in devices if name in device.name)])
    queue = cl.CommandQueue(context)

    started = time.perf_counter()
    program = cl.Program(context, file.read_text()).build(options=["-I", str(file.parent)])
    times = {"ready": (time.perf_counter() - started) * 1e3}
    if launch == "launch":
        values = numpy.empty(256, numpy.float32)
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, values.nbytes)
        program.run(queue, (256,), (64,), buffer)
        cl.enqueue_copy(queue, values, buffer)
        times |= {"result": (time.perf_counter() - started) * 1e3, "value": float(values[-1])}
    return times


print(json.dumps(sample(sys.argv[1], sys.argv[2], Path(sys.argv[3]))))
