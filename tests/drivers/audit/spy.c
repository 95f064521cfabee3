// Preloaded, this adds to the file `variables` the name of each variable that a library asks for.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char *look_up(const char *name, void *caller) {
    Dl_info library;
    if (!dladdr(caller, &library) || !strstr(library.dli_fname, "fixture-app")) {
        int log = open("variables", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        dprintf(log, "%s\n", name);
        close(log);
    }
    size_t length = strlen(name);
    for (char **entry = environ; *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
    return NULL;
}

char *getenv(const char *name) { return look_up(name, __builtin_return_address(0)); }
char *secure_getenv(const char *name) { return look_up(name, __builtin_return_address(0)); }
