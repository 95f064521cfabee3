// An ordinary OpenCL program that knows nothing of the cache. Its first argument says what it does,
// and it prints one JSON object for each result.
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static cl_platform_id platform;
static cl_device_id device;
static cl_context context;
static char text[1 << 16];
static size_t text_size;

static cl_program from_source(void) {
    return clCreateProgramWithSource(context, 1, (const char *[]){text}, NULL, NULL);
}

static int launch(cl_program program) {
    cl_int result = -1;
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_kernel kernel = clCreateKernel(program, "run", NULL);
    cl_mem out = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 4, &result, NULL);
    clSetKernelArg(kernel, 0, sizeof out, &out);
    size_t group = getenv("GROUP") ? atoi(getenv("GROUP")) : 1;
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &group, &group, 0, NULL, NULL);
    clEnqueueReadBuffer(queue, out, CL_TRUE, 0, 4, &result, 0, NULL, NULL);
    clReleaseMemObject(out), clReleaseKernel(kernel), clReleaseCommandQueue(queue);
    return result;
}

static void print(cl_program program, cl_int status) {
    if (!status) {
        printf("{\"results\": [%d]}\n", launch(program));
        return;
    }
    static char log[1 << 16];
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
    fputs(log, stderr);
    printf("{\"status\": %d}\n", status);
}

static cl_program build(cl_program program, const char *options) {
    print(program, clBuildProgram(program, 0, NULL, options, NULL, NULL));
    return program;
}

// Thread N builds with V set to N % 3, so that some threads share a program and some do not.
static void *build_on_thread(void *number) {
    char options[16];
    sprintf(options, "-DV=%d", (int)(size_t)number % 3);
    for (int round = 0; round < 5; round++) {
        cl_program program = from_source();
        clBuildProgram(program, 0, NULL, options, NULL, NULL);
        if (launch(program) != (size_t)number % 3) abort();
        clReleaseProgram(program);
    }
    return NULL;
}

// Job N builds with V set to N, so that no two share a program.
static void *do_job(void *number) {
    char options[16];
    sprintf(options, "-DV=%d", (int)(size_t)number);
    build(from_source(), options);
    return NULL;
}

// Builds before and after it has closed every descriptor and opened its own files, each with "mine".
static void build_around_closefrom(void) {
    do_job((void *)1);
    closefrom(3);
    int files[32], open_ones = 0;
    for (int n = 0; n < 32; n++) {
        char name[16];
        sprintf(name, "own-%d", n);
        files[n] = open(name, O_RDWR | O_CREAT, 0600);
        if (write(files[n], "mine", 4) != 4) abort();
    }
    do_job((void *)2);
    for (int n = 0; n < 32; n++) open_ones += lseek(files[n], 0, SEEK_CUR) == 4;
    printf("{\"open\": %d}\n", open_ones);
}

static cl_program link_alone(cl_program object, const char *options) {
    return clLinkProgram(context, 0, NULL, options, 1, &object, NULL, NULL, NULL);
}

// A new program from the binary of this one. It writes the binary to the file `binary`.
static cl_program reloaded(cl_program program, cl_int *status) {
    size_t size;
    if ((*status = clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL))) return program;
    const unsigned char *binary = malloc(size);
    clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL);
    FILE *copy = fopen("binary", "wb");
    fwrite(binary, 1, size, copy), fclose(copy);
    return clCreateProgramWithBinary(context, 1, &device, &size, &binary, NULL, status);
}

// Does what applications with a cache of their own do: it loads the file `binary`, or else builds the
// source and writes that file.
static void use_own_cache(void) {
    static unsigned char bytes[1 << 22];
    const unsigned char *binary = bytes;
    FILE *file = fopen("binary", "rb");
    size_t size = file ? fread(bytes, 1, sizeof bytes, file) : 0;
    cl_int status = 1, of_device = 0;
    cl_program program = file ? clCreateProgramWithBinary(context, 1, &device, &size, &binary, &of_device, &status) : NULL;
    if (!status) status = clBuildProgram(program, 0, NULL, "", NULL, NULL);
    if (!status) clCreateKernel(program, "run", &status);
    if (status) {
        program = from_source();
        clBuildProgram(program, 0, NULL, "", NULL, NULL);
        if (!file && !clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL)) {
            clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL);
            file = fopen("binary", "wb"), fwrite(binary, 1, size, file), fclose(file);
        }
    }
    printf("{\"load\": [%d, %d], \"results\": [%d]}\n", status, of_device, launch(program));
}

// Compiles, runs the script `change`, and then links the object itself or its binary.
static void link_after_change(int is_reloaded) {
    cl_program object = from_source();
    cl_int status = clCompileProgram(object, 0, NULL, "", 0, NULL, NULL, NULL, NULL);
    unsetenv("OPENCL_PROGRAM_COMPILE_OPTIONS");
    if (system("sh change")) abort();
    if (is_reloaded) object = reloaded(object, &status);
    print(status ? object : link_alone(object, ""), status);
}

// Prints the status of a launch whose last group is smaller than the others, and the link's options.
static void launch_unevenly(const char *of_part, const char *of_link) {
    cl_program program = from_source();
    clCompileProgram(program, 0, NULL, of_part, 0, NULL, NULL, NULL, NULL);
    program = link_alone(program, of_link);
    cl_kernel kernel = clCreateKernel(program, "run", NULL);
    cl_mem out = clCreateBuffer(context, 0, 4, NULL, NULL);
    clSetKernelArg(kernel, 0, sizeof out, &out);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_int status = clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){5}, (size_t[]){2}, 0, NULL, NULL);
    char options[64] = "";
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_OPTIONS, sizeof options, options, NULL);
    printf("{\"status\": %d, \"options\": \"%s\"}\n", status, options);
    fflush(stdout);
    // With no GPU, the launch never ends.
    _exit(0);
}

// Links a library of the source, and then an executable of that and a kernel which calls `helper`.
static void link_with_library(void) {
    const char *caller = "int helper(void); kernel void run(global int *out) { *out = helper(); }";
    cl_program parts[] = {from_source(), clCreateProgramWithSource(context, 1, &caller, NULL, NULL)};
    for (int n = 0; n < 2; n++) clCompileProgram(parts[n], 0, NULL, "", 0, NULL, NULL, NULL, NULL);
    parts[0] = link_alone(parts[0], "-create-library");
    cl_int status;
    cl_program program = clLinkProgram(context, 0, NULL, "", 2, parts, NULL, NULL, &status);
    print(program, status);
}

// Builds for one of two sub-devices, and prints how many references to it that has added.
static void build_for_sub_device(void) {
    cl_device_id halves[256];
    cl_uint before, after;
    if (clCreateSubDevices(device, (cl_device_partition_property[]){CL_DEVICE_PARTITION_EQUALLY, 1, 0}, 256, halves, NULL)) abort();
    context = clCreateContext(NULL, 1, halves, NULL, NULL, NULL);
    device = halves[0];
    cl_program program = from_source();
    clGetDeviceInfo(device, CL_DEVICE_REFERENCE_COUNT, sizeof before, &before, NULL);
    cl_int status = clBuildProgram(program, 1, &device, "", NULL, NULL), built = CL_BUILD_NONE;
    clGetDeviceInfo(device, CL_DEVICE_REFERENCE_COUNT, sizeof after, &after, NULL);
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_STATUS, sizeof built, &built, NULL);
    printf("{\"status\": [%d, %d], \"added\": %d, \"results\": [%d]}\n", status, built, after - before, launch(program));
}

// Asks for the binaries of a program that has come about in the named way, for all of the platform's devices.
static void ask_for_binaries(const char *way) {
    cl_device_id devices[8];
    cl_uint count = 1;
    cl_int status = 0;
    cl_program program;
    if (!strcmp(way, "loaded")) {
        static unsigned char bytes[1 << 22];
        size_t size = fread(bytes, 1, sizeof bytes, fopen("binary", "rb"));
        program = clCreateProgramWithBinary(context, 1, &device, &size, (const unsigned char *[]){bytes}, NULL, NULL);
    } else {
        clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 8, devices, &count);
        context = clCreateContext(NULL, count, devices, NULL, NULL, NULL);
        program = from_source();
    }
    // The layer leaves options that are not UTF-8 to the driver.
    if (!strcmp(way, "linked")) {
        clCompileProgram(program, 0, NULL, "-I\xff", 0, NULL, NULL, NULL, NULL);
        program = link_alone(program, "");
    } else if (clBuildProgram(program, 0, NULL, strcmp(way, "aside") ? "" : "-I\xff", NULL, NULL)) abort();
    size_t sizes[8] = {0};
    unsigned char *binaries[8];
    status = clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, NULL);
    for (cl_uint n = 0; n < count; n++) binaries[n] = malloc(sizes[n] + 1);
    if (!status) status = clGetProgramInfo(program, CL_PROGRAM_BINARIES, count * sizeof *binaries, binaries, NULL);
    printf("{\"status\": %d, \"has_size\": %d, \"results\": [%d]}\n", status, sizes[0] > 0, launch(program));
}

static size_t heap_after(int programs, int built_one_in) {
    for (int n = 0; n < programs; n++) {
        cl_program program = from_source();
        cl_kernel kernel = NULL;
        if (n % built_one_in == 0 && !clBuildProgram(program, 0, NULL, "", NULL, NULL))
            kernel = clCreateKernel(program, "run", NULL);
        clReleaseProgram(program);
        if (kernel) clReleaseKernel(kernel);
    }
    return mallinfo2().uordblks + mallinfo2().hblkhd;
}

static void *retain_for_ever(void *program) {
    for (;;) clRetainProgram(program), clReleaseProgram(program);
    return program;
}

// Prints how many children could use a program while another thread of their parent used another.
static void fork_beside_a_thread(void) {
    cl_program own = from_source();
    pthread_t thread;
    pthread_create(&thread, NULL, retain_for_ever, from_source());
    int served = 0, status = 0;
    for (; served < 100 && !status; served += !status) {
        if (!fork()) alarm(20), _exit(clRetainProgram(own));
        wait(&status);
    }
    printf("{\"served\": %d}\n", served);
    fflush(stdout);
    _exit(0);
}

static void *reap_all_children(void *unused) {
    for (;;) if (wait(NULL) < 0) usleep(100);
    return unused;
}

int main(int count, char **words) {
    if (getenv("SET_FIRST")) putenv(getenv("SET_FIRST"));
    if (count < 3 || clGetPlatformIDs(1, &platform, NULL)) return 1;
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    text_size = fread(text, 1, sizeof text - 1, fopen(words[2], "rb"));
    const char *task = words[1], *detail = count > 3 ? words[3] : "";
    cl_int status;
    pthread_t threads[8];

    if (!strcmp(task, "build")) {
        build(from_source(), detail);
    } else if (!strcmp(task, "reaping")) {
        pthread_create(threads, NULL, reap_all_children, NULL);
        build(from_source(), detail);
    } else if (!strcmp(task, "serve")) {
        build(from_source(), detail);
        fflush(stdout);
        getchar();
    } else if (!strcmp(task, "vanish")) {
        build(from_source(), detail);
        fflush(stdout);
        _exit(0);
    } else if (!strcmp(task, "closefrom")) {
        build_around_closefrom();
    } else if (!strcmp(task, "wait")) {
        build(from_source(), detail);
        fflush(stdout);
        pid_t child = fork(), ended;
        if (!child) _exit(0);
        int others = 0;
        while ((ended = wait(NULL)) > 0) others += ended != child;
        printf("{\"others\": %d}\n", others);
    } else if (!strcmp(task, "fork")) {
        do_job((void *)1);
        fflush(stdout);
        if (!fork()) do_job((void *)2), exit(0);
        wait(NULL);
        do_job((void *)3);
    } else if (!strcmp(task, "fork-beside-thread")) {
        fork_beside_a_thread();
    } else if (!strcmp(task, "fork-server")) {
        do_job((void *)1);
        if (!fork()) getchar(), _exit(0);
        do_job((void *)2);
    } else if (!strcmp(task, "jobs-at-once")) {
        for (size_t n = 0; n < 8; n++) pthread_create(threads + n, NULL, do_job, (void *)n);
        for (size_t n = 0; n < 8; n++) pthread_join(threads[n], NULL);
    } else if (!strcmp(task, "jobs-in-folders")) {
        for (size_t n = 0; n < 4; n++) {
            if (chdir("job")) return 1;
            do_job((void *)n);
        }
    } else if (!strcmp(task, "il")) {
        cl_program program = clCreateProgramWithIL(context, text, text_size, NULL);
        cl_int (*set)(cl_program, cl_uint, size_t, const void *) = clSetProgramSpecializationConstant;
        if (count > 4) set = clGetExtensionFunctionAddressForPlatform(platform, "clSetProgramSpecializationConstant");
        if (*detail) set(program, 1, 4, (cl_int[]){atoi(detail)});
        build(program, "");
    } else if (!strcmp(task, "il-by-extension")) {
        __typeof__(&clCreateProgramWithIL) create = clGetExtensionFunctionAddressForPlatform(platform, "clCreateProgramWithILKHR");
        build(create(context, text, text_size, NULL), "");
    } else if (!strcmp(task, "il-argument")) {
        cl_program program = clCreateProgramWithIL(context, text, text_size, NULL);
        clBuildProgram(program, 0, NULL, "", NULL, NULL);
        status = clGetKernelArgInfo(clCreateKernel(program, "run", NULL), 3, CL_KERNEL_ARG_NAME, 0, NULL, &text_size);
        printf("{\"status\": %d}\n", status);
    } else if (!strcmp(task, "options")) {
        static char options[4096];
        cl_program program = from_source();
        status = clBuildProgram(program, 0, NULL, detail, NULL, NULL);
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_OPTIONS, sizeof options, options, NULL);
        fprintf(fopen("options", "w"), "%s", options);
        print(program, status);
    } else if (!strcmp(task, "in-turn")) {
        for (int n = 3; n < count; n++) build(from_source(), words[n]), fflush(stdout);
        if (getenv("THEN_WAIT")) getchar();
    } else if (!strcmp(task, "again")) {
        cl_program program = from_source();
        clCompileProgram(program, 0, NULL, "", 0, NULL, NULL, NULL, NULL);
        build(program, detail);
    } else if (!strcmp(task, "library")) {
        link_with_library();
    } else if (!strcmp(task, "sub-device")) {
        build_for_sub_device();
    } else if (!strcmp(task, "ask")) {
        ask_for_binaries(detail);
    } else if (!strcmp(task, "link")) {
        char header_text[64];
        sprintf(header_text, "#define V %s\n", detail);
        cl_program header = clCreateProgramWithSource(context, 1, (const char *[]){header_text}, NULL, NULL);
        cl_program program = from_source();
        status = clCompileProgram(program, 0, NULL, "", 1, &header, (const char *[]){"v.h"}, NULL, NULL);
        if (!status) program = clLinkProgram(context, 0, NULL, "", 1, &program, NULL, NULL, &status);
        // Some programs do this, although OpenCL forbids it.
        if (!status && count > 4) status = clBuildProgram(program, 0, NULL, words[4], NULL, NULL);
        print(program, status);
    } else if (!strcmp(task, "binaries")) {
        cl_program program = reloaded(build(from_source(), detail), &status);
        if (status) print(program, status);
        else build(program, detail);
    } else if (!strcmp(task, "own-cache")) {
        use_own_cache();
    } else if (!strcmp(task, "then")) {
        return system(detail) != 0;
    } else if (!strcmp(task, "binaries-after-change")) {
        cl_program program = build(from_source(), "");
        if (system("sh change")) abort();
        build(reloaded(program, &status), "");
    } else if (!strcmp(task, "link-after-change")) {
        link_after_change(*detail);
    } else if (!strcmp(task, "uneven")) {
        launch_unevenly(words[3], words[4]);
    } else if (!strcmp(task, "variable")) {
        cl_int (*find)(cl_device_id, cl_program, const char *, size_t *, void **) =
            clGetExtensionFunctionAddressForPlatform(platform, "clGetDeviceGlobalVariablePointerINTEL");
        cl_program program = build(from_source(), "-cl-std=CL2.0");
        int *variable;
        status = find(device, program, "variable", NULL, (void **)&variable);
        if (!status) *variable += 1;
        print(program, status);
    } else if (!strcmp(task, "type")) {
        cl_program program = from_source();
        clBuildProgram(program, 0, NULL, "", NULL, NULL);
        char type[32] = "";
        clGetKernelArgInfo(clCreateKernel(program, "run", NULL), 0, CL_KERNEL_ARG_TYPE_NAME, sizeof type, type, NULL);
        printf("{\"type\": \"%s\"}\n", type);
    } else if (!strcmp(task, "threads")) {
        for (size_t n = 0; n < 8; n++) pthread_create(threads + n, NULL, build_on_thread, (void *)n);
        for (size_t n = 0; n < 8; n++) pthread_join(threads[n], NULL);
        puts("{}");
    } else if (!strcmp(task, "many")) {
        long before = heap_after(20, 1);
        printf("{\"growth\": %ld}\n", heap_after(100000, atoi(detail)) - before);
    }
    return 0;
}
