// What the tests' small OpenCL layers share. Each follows this text, and defines `install`.
#include <stdio.h>
#include <string.h>

// Puts the layer's own functions into a copy of the driver's table.
static void install(void **table);

int clGetLayerInfo(unsigned query, size_t size, unsigned *version, size_t *written) {
    if (query != 0x4240) return -30;
    if (version) *version = 100;
    if (written) *written = sizeof *version;
    return 0;
}

int clInitLayer(unsigned length, void **driver, unsigned *our_length, void ***ours) {
    static void *table[512];
    memcpy(table, driver, length * sizeof *table);
    install(table);
    *our_length = length;
    *ours = table;
    return 0;
}
