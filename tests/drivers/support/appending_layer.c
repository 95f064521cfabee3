// An OpenCL layer that appends the line in the file `more-options` to the options of every build.
#include <stdio.h>
#include <string.h>

enum { BUILD_PROGRAM = 30 };
typedef int Build(void *, unsigned, void *, const char *, void *, void *);
static void *table[512];
static Build *next;

static int build(void *program, unsigned count, void *devices, const char *given, void *notify, void *data) {
    char options[4096];
    int length = snprintf(options, sizeof options, "%s ", given ? given : "");
    FILE *file = fopen("more-options", "r");
    fgets(options + length, sizeof options - length, file);
    fclose(file);
    return next(program, count, devices, options, notify, data);
}

int clGetLayerInfo(unsigned query, size_t size, unsigned *version, size_t *written) {
    if (query != 0x4240) return -30;
    if (version) *version = 100;
    if (written) *written = sizeof *version;
    return 0;
}

int clInitLayer(unsigned length, void **driver, unsigned *our_length, void ***ours) {
    memcpy(table, driver, length * sizeof *table);
    next = table[BUILD_PROGRAM];
    table[BUILD_PROGRAM] = build;
    *our_length = length;
    *ours = table;
    return 0;
}
