"""Builds and launches k.cl with PyOpenCL, and prints the result and the platforms."""

import json
from pathlib import Path

import numpy
import pyopencl as cl

platforms = cl.get_platforms()
pocl = next(platform for platform in platforms if "PoCL" in platform.version)
context = cl.Context(pocl.get_devices()[:1])
queue = cl.CommandQueue(context)
program = cl.Program(context, Path("k.cl").read_text()).build()
result = numpy.zeros(1, numpy.int32)
out = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, 4)
program.run(queue, (1,), None, out)
cl.enqueue_copy(queue, result, out)
names = [platform.name for platform in platforms]
print(json.dumps({"results": result.tolist(), "platforms": names}))
