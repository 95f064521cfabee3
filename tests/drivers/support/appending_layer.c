// An OpenCL layer that appends the line in the file `more-options` to the options of every build.

enum { BUILD_PROGRAM = 30 };
typedef int Build(void *, unsigned, void *, const char *, void *, void *);
static Build *next;

static int build(void *program, unsigned count, void *devices, const char *given, void *notify, void *data) {
    char options[4096];
    int length = snprintf(options, sizeof options, "%s ", given ? given : "");
    FILE *file = fopen("more-options", "r");
    fgets(options + length, sizeof options - length, file);
    fclose(file);
    return next(program, count, devices, options, notify, data);
}

static void install(void **table) {
    next = table[BUILD_PROGRAM];
    table[BUILD_PROGRAM] = build;
}
