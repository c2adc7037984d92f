/* Loads a plug-in, uses it, and unloads it before the thread that called it ends. */
#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *use_and_unload(void *path) {
    void *plug_in = dlopen(path, RTLD_NOW);
    if (!plug_in)
        errx(EXIT_FAILURE, "%s", dlerror());
    float (*multiply)(void) = (float (*)(void))dlsym(plug_in, "plug_in_multiply");
    if (multiply() != 300 || dlclose(plug_in) != 0)
        errx(EXIT_FAILURE, "the plug-in failed");
    usleep(5000); /* Meanwhile the workers are still looking for work. */
    return NULL;
}

int main(int argc, char **argv) {
    for (int round = 0; round < 3; round++) {
        pthread_t thread;
        if (argc != 2 || pthread_create(&thread, NULL, use_and_unload, argv[1]) != 0)
            errx(EXIT_FAILURE, "usage: unload PLUG-IN");
        pthread_join(thread, NULL);
    }
    return EXIT_SUCCESS;
}
