// An OpenCL layer that makes a driver seem to have OpenCL 1.2, and so no function for IL.

enum { GET_PLATFORM_INFO = 1, CREATE_PROGRAM_WITH_IL = 138, PLATFORM_VERSION = 0x0901 };
static int (*next)(void *, unsigned, size_t, char *, size_t *);

static int platform_info(void *platform, unsigned query, size_t room, char *reply, size_t *written) {
    int status = next(platform, query, room, reply, written);
    if (!status && reply && query == PLATFORM_VERSION) memcpy(reply, "OpenCL 1.2", 10);
    return status;
}

// A loader would take a null pointer in a layer's table to mean the driver's own function.
static void call_null(void) {
    void (*volatile function)(void) = NULL;
    function();
}

static void install(void **table) {
    next = table[GET_PLATFORM_INFO];
    table[GET_PLATFORM_INFO] = platform_info;
    table[CREATE_PROGRAM_WITH_IL] = call_null;
}
