// in_turn DEVICE WORK FILE...: an ordinary program, which builds each file in turn and creates its kernels.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

static cl_device_id named(const char *wanted) {
    cl_platform_id platforms[16];
    cl_device_id devices[16];
    cl_uint platform_count = 0, count;
    char name[256];
    clGetPlatformIDs(16, platforms, &platform_count);
    for (cl_uint p = 0; p < platform_count; p++) {
        if (clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, 16, devices, &count)) continue;
        for (cl_uint d = 0; d < count && d < 16; d++)
            if (!clGetDeviceInfo(devices[d], CL_DEVICE_NAME, sizeof name, name, NULL) && strstr(name, wanted))
                return devices[d];
    }
    return NULL;
}

int main(int count, char **words) {
    static char text[1 << 22], options[4096];
    cl_device_id device = named(words[1]);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_uint total = 0;
    for (int n = 3; n < count; n++) {
        FILE *file = fopen(words[n], "rb");
        size_t size = fread(text, 1, sizeof text, file);
        fclose(file);
        cl_program program = clCreateProgramWithSource(context, 1, (const char *[]){text}, &size, NULL);
        snprintf(options, sizeof options, "-w -I %s", dirname(words[n]));
        cl_kernel kernels[256];
        cl_uint made = 0;
        if (clBuildProgram(program, 0, NULL, options, NULL, NULL)) return fprintf(stderr, "build %d failed\n", n - 2);
        clCreateKernelsInProgram(program, 256, kernels, &made);
        total += made;
    }
    printf("{\"value\": %u}\n", total);
    fflush(stdout);
    return 0;
}
