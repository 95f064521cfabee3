"""Filters a picture with OpenCV, and prints a digest of the result."""

import hashlib

import cv2
import numpy


def main() -> None:
    assert cv2.ocl.useOpenCL(), "OpenCV has no OpenCL device"
    picture = numpy.random.default_rng(1).integers(0, 255, (256, 256, 3), dtype=numpy.uint8)
    grey = cv2.cvtColor(cv2.UMat(picture), cv2.COLOR_BGR2GRAY)
    edges = cv2.Sobel(cv2.GaussianBlur(grey, (7, 7), 1.5), cv2.CV_8U, 1, 0)
    _, mask = cv2.threshold(cv2.resize(edges, (128, 128)), 16, 255, cv2.THRESH_BINARY)
    print(hashlib.sha256(mask.get().tobytes()).hexdigest())


main()
