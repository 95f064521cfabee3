// An OpenCL layer that takes `-x spir` off the options, so that Intel's runtime loses the types of arguments.

enum { BUILD_PROGRAM = 30 };
static int (*next)(void *, unsigned, void *, const char *, void *, void *);

static int build(void *program, unsigned count, void *devices, const char *given, void *notify, void *data) {
    char options[4096], *option;
    snprintf(options, sizeof options, "%s", given ? given : "");
    if ((option = strstr(options, " -x spir"))) *option = 0;
    return next(program, count, devices, options, notify, data);
}

static void install(void **table) {
    next = table[BUILD_PROGRAM];
    table[BUILD_PROGRAM] = build;
}
