// random_calls SEED STEPS: makes random calls about programs and kernels, wrong ones included, and
// prints every reply. Handles are printed as their place in this program's own lists.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ANY(array) (array)[below(COUNT(array))]
#define UNLINKED (CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT | CL_PROGRAM_BINARY_TYPE_LIBRARY)
#define RUN "kernel void run(global int *out) "

static const char *SOURCES[] = {
    "#ifndef V\n#define V 1\n#endif\n" RUN "{ *out = V; }\n"
    "kernel __attribute__((reqd_work_group_size(2, 1, 1))) void other(local float *restrict room,\n"
    "    constant int *table, read_only image2d_t image, const uint2 n) {\n"
    "    local int own[8]; own[n.x] = *table; barrier(1); *room = own[n.y]; }\n",
    "#warning look here\n" RUN "{ *out = 20; }\n",
    RUN "{ *out = }\n",
    "int helper(void) { return 40; }\n",
    "int helper(void);\n" RUN "{ *out = helper(); }\n",
    "#include \"embedded.h\"\n" RUN "{ *out = EMBEDDED; }\n",
    "#if __OPENCL_C_VERSION__ == 200\nglobal\n#else\nconstant\n#endif\nint start = 60;\n" RUN
    "{ *out = start; }\n",
};
static const char *HEADERS[] = {"#define EMBEDDED 51\n", "#define EMBEDDED 52\n"};
static const char *OPTIONS[] = {NULL, NULL, "", "-DV=2", " -D V=3  -w ", "-cl-kernel-arg-info",
                                "-cl-kernel-arg-info", "-cl-std=CL2.0", "-Werror", "-nonsense",
                                "-DV=4\t-w \n", "-I a -I\"b\" -DV=5", "-I c -I\"d\" -DV=5"};
static const char *LINK_OPTIONS[] = {NULL, NULL, NULL, "", "-create-library", "-nonsense"};
static const char *NAMES[] = {"run", "run", "other", "missing", NULL};

static cl_context context;
static cl_command_queue queue;
static cl_device_id devices[3];
static cl_uint device_count;
static struct { cl_program handle; int references, is_final, is_partial, lacks_first; } programs[4];
static struct { cl_kernel handle; int references, lacks_first; } kernels[6];
static unsigned long long state;

static unsigned below(unsigned limit) {
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (state >> 33) % limit;
}

static void print_handle(void *handle) {
    for (size_t n = 0; n < COUNT(programs); n++)
        if (programs[n].references && handle == programs[n].handle) printf(" program%zu", n);
    for (size_t n = 0; n < COUNT(devices); n++)
        if (handle && handle == devices[n]) printf(" device%zu", n);
    if (handle == context) printf(" context");
}

// Asks for a reply's size, then with too little room, and then for the reply.
#define ASK(are_handles, function, ...) do { \
    static unsigned char reply[1 << 16]; \
    size_t size = 0; \
    cl_int status = function(__VA_ARGS__, 0, NULL, &size); \
    printf(" %d", status); \
    if (status || size > sizeof reply) break; \
    if (size > 1) printf(" %d", function(__VA_ARGS__, size - 1, reply, NULL)); \
    memset(reply, 0, sizeof reply); \
    printf(" %d ", function(__VA_ARGS__, sizeof reply, reply, NULL)); \
    for (size_t n = 0; n < size; n += (are_handles) ? sizeof(void *) : 1) \
        if (are_handles) print_handle(*(void **)(reply + n)); \
        else printf(reply[n] >= ' ' && reply[n] < 127 ? "%c" : "\\%02x", reply[n]); \
} while (0)

static void CL_CALLBACK notified(cl_program program, void *data) {
    printf(" notified of %s", (char *)data);
    ASK(0, clGetProgramBuildInfo, program, devices[0], CL_PROGRAM_BUILD_STATUS);
    __atomic_store_n((char *)data + 3, 1, __ATOMIC_RELEASE);
}

typedef struct {
    cl_uint count;
    const cl_device_id *list;
    void(CL_CALLBACK *notify)(cl_program, void *);
    char *data;
} Arguments;

static Arguments any_arguments(void) {
    static char data[4];
    Arguments arguments = {0};
    unsigned kind = below(24), which = below(device_count);
    if (kind < 4) arguments = (Arguments){device_count, devices};
    if (kind == 4 || kind == 5) arguments = (Arguments){1, devices + which};
    if (kind == 6) arguments = (Arguments){1, NULL};
    if (kind == 7) arguments = (Arguments){0, devices};
    if (kind >= 8 && kind < 13) arguments.data = memcpy(data, "it\0", 4);
    if (kind >= 9 && kind < 13) arguments.notify = notified;
    printf(" arguments%u.%u", kind, which);
    return arguments;
}

// A driver may build in the background when it has a function to call.
static void await(Arguments arguments, cl_int status) {
    for (int n = 0; arguments.notify && !status && n < 60000; n++)
        if (__atomic_load_n(arguments.data + 3, __ATOMIC_ACQUIRE)) break; else usleep(1000);
}

static cl_program from_source(const char *source) {
    // In two pieces, of which the first has a length and the second has none.
    const char *pieces[] = {source, source + 5};
    return clCreateProgramWithSource(context, 2, pieces, (size_t[]){5, 0}, NULL);
}

static cl_program any_program(void) {
    static char module[4096];
    unsigned kind = below(COUNT(SOURCES) + 4);
    printf(" source%u", kind);
    if (kind != COUNT(SOURCES)) return from_source(SOURCES[kind < COUNT(SOURCES) ? kind : 0]);
    FILE *file = fopen("k.spv", "rb");
    if (!file) return NULL;
    size_t size = fread(module, 1, sizeof module, file);
    fclose(file);
    return clCreateProgramWithIL(context, module, size, NULL);
}

static void launch(cl_kernel kernel) {
    cl_uint arguments = 0, before = 0, after = 0;
    clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof arguments, &arguments, NULL);
    if (arguments != 1) return;
    cl_int result = 0;
    cl_mem out = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 4, &result, NULL);
    clGetKernelInfo(kernel, CL_KERNEL_REFERENCE_COUNT, sizeof before, &before, NULL);
    clSetKernelArg(kernel, 0, sizeof out, &out);
    printf(" %d", clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){1}, NULL, 0, NULL, NULL));
    clEnqueueReadBuffer(queue, out, CL_TRUE, 0, 4, &result, 0, NULL, NULL);
    clFinish(queue);
    printf(" result %d", result);
    clReleaseMemObject(out);
    // The driver lets go of the kernel a little later.
    for (int n = 0; n < 10000 && after != before; n++, usleep(1000))
        clGetKernelInfo(kernel, CL_KERNEL_REFERENCE_COUNT, sizeof after, &after, NULL);
}

static cl_program_binary_type binary_type(cl_program program) {
    cl_program_binary_type type = CL_PROGRAM_BINARY_TYPE_NONE;
    clGetProgramBuildInfo(program, devices[0], CL_PROGRAM_BINARY_TYPE, sizeof type, &type, NULL);
    return type;
}

static cl_uint built_devices(cl_program program) {
    cl_uint built = 0;
    for (cl_uint n = 0; n < device_count; n++) {
        cl_build_status status = CL_BUILD_NONE;
        clGetProgramBuildInfo(program, devices[n], CL_PROGRAM_BUILD_STATUS, sizeof status, &status, NULL);
        built += status == CL_BUILD_SUCCESS;
    }
    return built;
}

// The bytes of binaries vary, so this prints what they compute.
static void reload(cl_program program) {
    size_t sizes[3] = {0};
    unsigned char *binaries[3];
    // PoCL crashes if a device has no binary.
    if (built_devices(program) != device_count) return;
    printf(" %d", clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, NULL));
    if (!sizes[0]) return;
    for (cl_uint n = 0; n < device_count; n++) binaries[n] = malloc(sizes[n]);
    printf(" %d", clGetProgramInfo(program, CL_PROGRAM_BINARIES, device_count * sizeof *binaries, binaries, NULL));
    cl_program loaded = clCreateProgramWithBinary(context, device_count, devices, sizes, (void *)binaries, NULL, NULL);
    if (loaded && binary_type(program) == CL_PROGRAM_BINARY_TYPE_EXECUTABLE) {
        printf(" loads %d", clBuildProgram(loaded, 0, NULL, NULL, NULL, NULL));
        cl_kernel kernel = clCreateKernel(loaded, "run", NULL);
        if (kernel) launch(kernel), clReleaseKernel(kernel);
    }
    printf(" %d", clReleaseProgram(loaded));
    for (cl_uint n = 0; n < device_count; n++) free(binaries[n]);
}

// Loads the binaries of a program, at times with a wrong argument or with damage that no driver dies of.
static cl_program from_binaries_of(cl_program program) {
    static unsigned char bytes[3][1 << 20];
    unsigned char *binaries[] = {bytes[0], bytes[1], bytes[2]};
    size_t sizes[3] = {0};
    cl_int statuses[3] = {1, 1, 1}, status = 1;
    cl_device_id listed[3] = {devices[0], devices[1], devices[2]};
    clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, NULL);
    clGetProgramInfo(program, CL_PROGRAM_BINARIES, device_count * sizeof *binaries, binaries, NULL);
    unsigned kind = below(10), which = below(device_count);
    if (kind == 0) memset(binaries[which], '?', sizes[which]);
    if (kind == 1) sizes[which] = 0;
    if (kind == 2) binaries[which] = NULL;
    if (kind == 3) listed[device_count - 1] = devices[0];
    cl_program loaded = clCreateProgramWithBinary(context, kind == 4 ? 0 : device_count, listed, sizes,
                                                  (void *)binaries, kind == 5 ? NULL : statuses, &status);
    printf(" %u.%u %d %d %d", kind, which, status, statuses[0], statuses[1]);
    if (loaded) printf(" builds %d", clBuildProgram(loaded, 0, NULL, NULL, NULL, NULL));
    return loaded;
}

static void keep_kernel(cl_kernel kernel, int lacks_first) {
    if (!kernel) return;
    ASK(0, clGetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME);
    for (size_t n = 0; n < COUNT(kernels); n++)
        if (!kernels[n].references) {
            kernels[n].handle = kernel;
            kernels[n].references = 1;
            kernels[n].lacks_first = lacks_first;
            return;
        }
    clReleaseKernel(kernel);
}

static cl_program link_some(cl_program first) {
    cl_program objects[] = {first, from_source(SOURCES[3])};
    clCompileProgram(objects[1], 0, NULL, NULL, 0, NULL, NULL, NULL, NULL);
    Arguments arguments = any_arguments();
    if (arguments.count && arguments.list) arguments.count = device_count, arguments.list = devices;
    const char *options = ANY(LINK_OPTIONS);
    cl_uint count = 1 + (below(4) > 0);
    cl_int status = 1;
    cl_program linked = clLinkProgram(context, arguments.count, arguments.list, options, count,
                                      objects, arguments.notify, arguments.data, &status);
    await(arguments, status);
    printf(" %u [%s] %d", count, options ? options : "null", status);
    clReleaseProgram(objects[1]);
    return linked;
}

static void program_step(unsigned place) {
    cl_program program = programs[place].handle;
    unsigned kind = below(40);
    cl_int status = 1;
    printf("program%u", place);
    if (!programs[place].references) {
        unsigned other = below(COUNT(programs));
        // PoCL aborts in a link unless all parts and the link itself have the same devices.
        int is_whole = programs[other].references && !programs[other].is_partial;
        cl_program_binary_type type = is_whole ? binary_type(programs[other].handle) : 0;
        int links = type == CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT || type == CL_PROGRAM_BINARY_TYPE_LIBRARY || (type && kind < 4);
        int loads = !links && kind < 24 && type == CL_PROGRAM_BINARY_TYPE_EXECUTABLE &&
                    built_devices(programs[other].handle) == device_count;
        printf(links ? " link program%u" : loads ? " load program%u" : " create", other);
        programs[place].handle = links ? link_some(programs[other].handle)
                               : loads ? from_binaries_of(programs[other].handle) : any_program();
        programs[place].references = programs[place].handle != NULL;
        programs[place].is_final = links || loads;
        programs[place].is_partial = programs[place].lacks_first = 0;
    } else if (kind < 7) {
        // PoCL may abort if a link or a loaded program is built again.
        if (programs[place].is_final) return;
        int compiles = kind < 2;
        printf(compiles ? " compile" : " build");
        Arguments arguments = any_arguments();
        programs[place].is_partial |= arguments.count && arguments.count < device_count;
        programs[place].lacks_first |= arguments.list && arguments.list != devices;
        const char *options = ANY(OPTIONS), *name = "embedded.h";
        cl_program header = compiles && below(3) ? from_source(ANY(HEADERS)) : NULL;
        status = compiles
            ? clCompileProgram(program, arguments.count, arguments.list, options, header != NULL,
                               header ? &header : NULL, header ? &name : NULL, arguments.notify, arguments.data)
            : clBuildProgram(program, arguments.count, arguments.list, options, arguments.notify, arguments.data);
        await(arguments, status);
        printf(" [%s] %d", options ? options : "null", status);
        if (header) clReleaseProgram(header);
    } else if (kind < 8) {
        programs[place].references++;
        printf(" retain %d", clRetainProgram(program));
    } else if (kind < 12) {
        programs[place].references--;
        printf(" release %d", clReleaseProgram(program));
    } else if (kind < 13) {
        cl_int value = 70 + below(2);
        size_t il_size = 0;
        clGetProgramInfo(program, CL_PROGRAM_IL, 0, NULL, &il_size);
        // Both drivers crash if the program is not from IL.
        if (il_size > 1) printf(" specialize %d", clSetProgramSpecializationConstant(program, 1, sizeof value, &value));
    } else if (kind < 21) {
        cl_uint query = CL_PROGRAM_REFERENCE_COUNT + below(13);
        printf(" info %x", query);
        if (query == CL_PROGRAM_BINARY_SIZES) reload(program);
        else if (query != CL_PROGRAM_BINARIES)
            ASK(query == CL_PROGRAM_CONTEXT || query == CL_PROGRAM_DEVICES, clGetProgramInfo, program, query);
    } else if (kind < 33) {
        cl_uint query = CL_PROGRAM_BUILD_STATUS + below(6), device = below(2) ? 0 : below(COUNT(devices));
        printf(" build info %x device%u", query, device);
        ASK(0, clGetProgramBuildInfo, program, devices[device], query);
    } else if (kind < 38) {
        const char *name = ANY(NAMES);
        printf(" kernel %s", name ? name : "null");
        keep_kernel(clCreateKernel(program, name, &status), programs[place].lacks_first);
        printf(" %d", status);
    } else if (!(binary_type(program) & UNLINKED)) { // Intel's runtime would crash.
        cl_kernel made[2] = {0};
        cl_uint room = below(4) ? 2 : below(2), count = 9;
        status = clCreateKernelsInProgram(program, room, room ? made : NULL, &count);
        printf(" kernels %u %d", room, status);
        if (!status) printf(" %u", count);
        for (int n = 0; n < 2 && !status; n++) keep_kernel(made[n], programs[place].lacks_first);
    }
}

static void kernel_step(unsigned place) {
    cl_kernel kernel = kernels[place].handle;
    unsigned kind = below(24);
    cl_int status = 1;
    printf("kernel%u", place);
    if (kind < 1) {
        kernels[place].references++;
        printf(" retain %d", clRetainKernel(kernel));
    } else if (kind < 7) {
        kernels[place].references--;
        printf(" release %d", clReleaseKernel(kernel));
    } else if (kind < 8) {
        printf(" clone");
        keep_kernel(clCloneKernel(kernel, &status), kernels[place].lacks_first);
        printf(" %d", status);
    } else if (kind < 10) {
        printf(" launch");
        // PoCL aborts on a device that the program is not built for.
        if (!kernels[place].lacks_first) launch(kernel);
    } else if (kind < 11) {
        printf(" local argument %d", clSetKernelArg(kernel, 0, 64 << below(3), NULL));
    } else if (kind < 15) {
        cl_uint query = CL_KERNEL_FUNCTION_NAME + below(7);
        printf(" info %x", query);
        ASK(query == CL_KERNEL_CONTEXT || query == CL_KERNEL_PROGRAM, clGetKernelInfo, kernel, query);
    } else if (kind < 19) {
        cl_uint query = CL_KERNEL_WORK_GROUP_SIZE + below(7), device = below(COUNT(devices));
        printf(" work-group info %x device%u", query, device);
        ASK(0, clGetKernelWorkGroupInfo, kernel, devices[device], query);
    } else {
        cl_uint query = CL_KERNEL_ARG_ADDRESS_QUALIFIER + below(6), index = below(2) ? 0 : below(5);
        printf(" argument info %x of %u", query, index);
        ASK(0, clGetKernelArgInfo, kernel, index, query);
    }
}

int main(int count, char **words) {
    cl_platform_id platform;
    if (count != 3 || clGetPlatformIDs(1, &platform, NULL)) return 1;
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, COUNT(devices), devices, &device_count);
    context = clCreateContext(NULL, device_count, devices, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, devices[0], 0, NULL);
    setvbuf(stdout, NULL, _IONBF, 0);
    state = atoi(words[1]);
    for (int step = atoi(words[2]); step > 0; step--) {
        unsigned kernel = below(COUNT(kernels));
        if (kernels[kernel].references && below(3)) kernel_step(kernel);
        else if (below(50)) program_step(below(COUNT(programs)));
        else { printf("context"); ASK(0, clGetContextInfo, context, CL_CONTEXT_REFERENCE_COUNT); }
        printf("\n");
    }
    return 0;
}
