// An OpenCL layer that makes a driver behave like NVIDIA's: it keeps "machine code" in a file in
// CUDA_CACHE_PATH, and loads that too. The machine code is the real binary behind a header.
// The variable SURPRISE names a way in which it goes wrong.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <stdlib.h>
#include <sys/stat.h>

static const unsigned char HEADER[20] = {0x7f, 'E', 'L', 'F', [18] = 190};
static cl_icd_dispatch next;
// The latest program that was loaded from machine code.
static cl_program machine_code;

static int surprise(const char *kind) {
    return getenv("SURPRISE") && !strcmp(getenv("SURPRISE"), kind);
}

static cl_int platform_info(cl_platform_id platform, cl_uint query, size_t room, void *reply, size_t *written) {
    static const char name[] = "NVIDIA CUDA";
    if (query != CL_PLATFORM_NAME) return next.clGetPlatformInfo(platform, query, room, reply, written);
    if (reply) strcpy(reply, name);
    if (written) *written = sizeof name;
    return 0;
}

static void keep_machine_code(cl_program program) {
    size_t size;
    if (!getenv("CUDA_CACHE_PATH") || program == machine_code) return;
    if (next.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL)) return;
    char path[4096], *binary = malloc(size);
    next.clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL);
    mkdir(strcat(strcpy(path, getenv("CUDA_CACHE_PATH")), "/a"), 0700);
    mkdir(strcat(path, "/b"), 0700);

    FILE *file = fopen(strcat(path, "/code"), "wb");
    size_t lengths_and_hash[3] = {strlen(binary) + 1, sizeof HEADER + size};
    fwrite("A\0\0\0", 1, surprise("format") ? 3 : 4, file);
    fwrite(lengths_and_hash, 8, 3, file);
    fwrite(binary, 1, lengths_and_hash[0], file);
    fwrite(HEADER, 1, sizeof HEADER, file);
    fwrite(binary, 1, size, file);
    fclose(file);
    free(binary);
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                    void (*notify)(cl_program, void *), void *data) {
    cl_int status = next.clBuildProgram(program, count, devices, options, notify, data);
    if (!status) keep_machine_code(program);
    return status;
}

static cl_program from_binary(cl_context context, cl_uint count, const cl_device_id *devices, const size_t *sizes,
                              const unsigned char **binaries, cl_int *statuses, cl_int *status) {
    if (memcmp(*binaries, HEADER, sizeof HEADER))
        return next.clCreateProgramWithBinary(context, count, devices, sizes, binaries, statuses, status);
    if (surprise("crash")) abort();
    if (surprise("refusal")) return *status = CL_INVALID_BINARY, NULL;
    size_t size = *sizes - sizeof HEADER;
    const unsigned char *binary = *binaries + sizeof HEADER;
    return machine_code = next.clCreateProgramWithBinary(context, 1, devices, &size, &binary, statuses, status);
}

// The real driver would give the machine code back, where applications expect PTX.
static cl_int program_info(cl_program program, cl_uint query, size_t room, void *reply, size_t *written) {
    if (program == machine_code && query == CL_PROGRAM_BINARIES) abort();
    return next.clGetProgramInfo(program, query, room, reply, written);
}

static cl_int work_group_info(cl_kernel kernel, cl_device_id device, cl_uint query, size_t room, void *reply,
                              size_t *written) {
    cl_int status = next.clGetKernelWorkGroupInfo(kernel, device, query, room, reply, written);
    if (reply && machine_code && query == CL_KERNEL_PRIVATE_MEM_SIZE && surprise("answer")) ++*(char *)reply;
    return status;
}

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size, void *bytes,
                          cl_uint count, const cl_event *events, cl_event *event) {
    cl_int status = next.clEnqueueReadBuffer(queue, buffer, blocks, offset, size, bytes, count, events, event);
    if (machine_code && surprise("result")) ((char *)bytes)[size - 1] ^= 1;
    return status;
}

static void install(void **slots) {
    cl_icd_dispatch *table = (cl_icd_dispatch *)slots;
    next = *table;
    table->clGetPlatformInfo = platform_info;
    table->clBuildProgram = build;
    table->clCreateProgramWithBinary = from_binary;
    table->clGetProgramInfo = program_info;
    table->clGetKernelWorkGroupInfo = work_group_info;
    table->clEnqueueReadBuffer = read_buffer;
}
