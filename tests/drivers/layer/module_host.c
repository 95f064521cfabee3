// module_host LIBRARY WORD...: loads a library as Python loads a module, and runs its `main`.
#include <dlfcn.h>

int main(int count, char **words) {
    int (*run)(int, char **) = dlsym(dlopen(words[1], RTLD_NOW | RTLD_LOCAL), "main");
    return run(count - 1, words + 1);
}
