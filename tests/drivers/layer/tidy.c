// Builds a program, and releases all that it has made.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    const char *source = "kernel void run(global int *out) { *out = 1; }";
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    return clBuildProgram(program, 0, NULL, NULL, NULL, NULL)
        || clReleaseKernel(clCreateKernel(program, "run", NULL))
        || clReleaseProgram(program)
        || clReleaseContext(context);
}
