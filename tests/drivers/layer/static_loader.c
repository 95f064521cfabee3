// static_loader DRIVER: builds a program through a loader of its own, which has no layers.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **words) {
    void *(*address_of)(const char *) = dlsym(dlopen(words[1], RTLD_NOW), "clGetExtensionFunctionAddress");
    cl_int (*list)(cl_uint, cl_platform_id *, cl_uint *) = address_of("clIcdGetPlatformIDsKHR");
    const char *source = "kernel void run(void) {}";
    cl_platform_id platform;
    cl_device_id device;
    list(1, &platform, NULL);
    const cl_icd_dispatch *driver = *(cl_icd_dispatch **)platform;
    driver->clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = driver->clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_program program = driver->clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    printf("{\"status\": %d}\n", driver->clBuildProgram(program, 0, NULL, "", NULL, NULL));
    return 0;
}
