"""One sample of PyOpenCL's cache: DEVICE WORK FILE...

It does the same work as ../work.rs.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy
import pyopencl as cl
import pyopencl.cache  # Imported on first use otherwise, inside the time for building.

SIDE = 256


def launch(program: cl.Program, queue: cl.CommandQueue) -> float:
    values = numpy.empty(256, numpy.float32)
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, values.nbytes)
    program.run(queue, (256,), (64,), buffer)
    cl.enqueue_copy(queue, values, buffer)
    return float(values[-1])


def develop(program: cl.Program, queue: cl.CommandQueue) -> float:
    single = numpy.float32
    pixels = (numpy.arange(4 * SIDE * SIDE) % 251).astype(single) / single(251)
    form = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    table, source, target = (
        cl.create_image(queue.context, cl.mem_flags.COPY_HOST_PTR, form, (SIDE, SIDE), hostbuf=pixels)
        for _ in range(3)
    )
    for stage in os.environ["SAMPLE_STAGES"].split():
        name, kinds = stage.split(":")
        arguments = [
            {"i": numpy.int32(1), "f": single(0.1) + single(0.4) * single(place), "t": table}[kind]
            for place, kind in enumerate(kinds)
        ]
        side = numpy.int32(SIDE)
        cl.Kernel(program, name)(queue, (SIDE, SIDE), None, source, target, side, side, *arguments)
        source, target = target, source
    cl.enqueue_copy(queue, pixels, source, origin=(0, 0), region=(SIDE, SIDE))
    return float(pixels.sum(dtype=numpy.float64))


def sample(name: str, work: str, files: list[Path]) -> dict[str, float]:
    devices = (device for platform in cl.get_platforms() for device in platform.get_devices())
    context = cl.Context([next(device for device in devices if name in device.name)])
    queue = cl.CommandQueue(context)

    ready = value = 0.0
    for file in files:
        started = time.perf_counter()
        program = cl.Program(context, file.read_text()).build(options=["-I", str(file.parent)])
        ready += (time.perf_counter() - started) * 1e3
        if work != "build":
            value += {"launch": launch, "develop": develop}[work](program, queue)
    return {"ready": ready, "value": value}


print(json.dumps(sample(sys.argv[1], sys.argv[2], [Path(file) for file in sys.argv[3:]])), flush=True)
