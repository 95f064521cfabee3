"""Finds the blobs in a picture with pyclesperanto, and prints a digest of the result."""

import hashlib

import numpy
import pyclesperanto as cle


def main() -> None:
    picture = numpy.random.default_rng(1).random((128, 128), dtype=numpy.float32)
    blurred = cle.gaussian_blur(picture, sigma_x=2, sigma_y=2)
    mask = cle.binary_erode(cle.greater_constant(blurred, scalar=0.5))
    edges = cle.sobel(cle.multiply_images(blurred, mask))
    print(hashlib.sha256(cle.pull(edges).tobytes()).hexdigest())


main()
