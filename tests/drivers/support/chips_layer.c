// An OpenCL layer that makes PoCL's devices seem Intel chips of one name. Their numbers count up from that in
// the file `chip`.

enum { GET_DEVICE_INFO = 3, VENDOR_ID = 0x1001, EXTENSIONS = 0x1030, IP_VERSION = 0x4250 };
static int (*next)(void *, unsigned, size_t, void *, size_t *);

static int reply_with(const void *bytes, size_t size, void *reply, size_t *written) {
    if (reply) memcpy(reply, bytes, size);
    if (written) *written = size;
    return 0;
}

static int device_info(void *device, unsigned query, size_t room, void *reply, size_t *written) {
    static const char extensions[] = "cl_intel_device_attribute_query";
    if (query == EXTENSIONS) return reply_with(extensions, sizeof extensions, reply, written);
    if (query != IP_VERSION) return next(device, query, room, reply, written);
    // PoCL numbers its devices in this field.
    unsigned chip, first;
    next(device, VENDOR_ID, sizeof chip, &chip, NULL);
    FILE *file = fopen("chip", "r");
    if (fscanf(file, "%u", &first) == 1) chip += first;
    fclose(file);
    return reply_with(&chip, sizeof chip, reply, written);
}

static void install(void **table) {
    next = table[GET_DEVICE_INFO];
    table[GET_DEVICE_INFO] = device_info;
}
