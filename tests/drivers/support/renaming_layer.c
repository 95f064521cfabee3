// An OpenCL layer that gives the platform the name in the macro NAME.

enum { GET_PLATFORM_INFO = 1, PLATFORM_NAME = 0x0902 };
static int (*next)(void *, unsigned, size_t, char *, size_t *);

static int platform_info(void *platform, unsigned query, size_t room, char *reply, size_t *written) {
    if (query != PLATFORM_NAME) return next(platform, query, room, reply, written);
    if (reply) strcpy(reply, NAME);
    if (written) *written = sizeof NAME;
    return 0;
}

static void install(void **table) {
    next = table[GET_PLATFORM_INFO];
    table[GET_PLATFORM_INFO] = platform_info;
}
