// two_loaders LOADER...: builds a program through each OpenCL loader in turn, and closes each after.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>

#define CALL(function) ((__typeof__(&function))dlsym(loader, #function))

int main(int count, char **words) {
    const char *source = "kernel void run(global int *out) { *out = 42; }";
    for (int n = 1; n < count; n++) {
        void *loader = dlopen(words[n], RTLD_NOW | RTLD_DEEPBIND);
        cl_platform_id platform;
        cl_device_id device;
        if (!loader || CALL(clGetPlatformIDs)(1, &platform, NULL)) return 1;
        CALL(clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
        cl_context context = CALL(clCreateContext)(NULL, 1, &device, NULL, NULL, NULL);
        cl_program program = CALL(clCreateProgramWithSource)(context, 1, &source, NULL, NULL);
        cl_int status = CALL(clBuildProgram)(program, 0, NULL, "", NULL, NULL);
        cl_kernel kernel = CALL(clCreateKernel)(program, "run", status ? NULL : &status);
        printf("{\"status\": %d}\n", status);
        CALL(clReleaseKernel)(kernel), CALL(clReleaseProgram)(program), CALL(clReleaseContext)(context);
        dlclose(loader);
    }
    return 0;
}
