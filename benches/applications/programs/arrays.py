"""An ordinary PyOpenCL script, which builds a dozen programs without saying so."""

import numpy
import pyopencl
from pyopencl import array, clmath, clrandom


def main() -> None:
    context = pyopencl.Context(pyopencl.get_platforms()[0].get_devices()[:1])
    queue = pyopencl.CommandQueue(context)
    values = clrandom.PhiloxGenerator(context, seed=1).uniform(queue, 4096, numpy.float32)
    waves = clmath.sin(values) * 2 + clmath.exp(values)
    counts = array.cumsum((waves > 2).astype(numpy.int32))
    print(array.sum(waves).get(), array.max(waves).get(), array.dot(values, waves).get(), counts.get()[-1])


main()
