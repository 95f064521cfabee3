// A tracer to preload. It starts its log anew in each process, and notes each build.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

static FILE *trace;

__attribute__((constructor)) static void start(void) {
    trace = fopen("trace", "w");
    fputs("start\n", trace), fflush(trace);
}

int clBuildProgram(void *program, unsigned count, void *devices, void *options, void *notify, void *data) {
    fputs("build\n", trace), fflush(trace);
    __typeof__(&clBuildProgram) next = dlsym(RTLD_NEXT, "clBuildProgram");
    return next(program, count, devices, options, notify, data);
}
