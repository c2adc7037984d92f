/* Prints the median time in which a fresh process loads a library, with all that it needs. */
#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { RUNS = 101 };

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static int compare(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

int main(int argc, char **argv) {
    if (argc != 2)
        errx(2, "takes one argument: the path of a shared library");
    double *times =
        mmap(NULL, RUNS * sizeof *times, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (times == MAP_FAILED)
        err(1, "mmap");
    for (int run = 0; run < RUNS; run++) {
        const pid_t child = fork();
        if (child == 0) {
            const double start = milliseconds();
            if (!dlopen(argv[1], RTLD_NOW))
                errx(1, "%s", dlerror());
            times[run] = milliseconds() - start;
            _exit(0);
        }
        int status;
        if (child < 0 || waitpid(child, &status, 0) != child || status)
            errx(1, "could not load %s", argv[1]);
    }
    qsort(times, RUNS, sizeof *times, compare);
    printf("%s loads in %.2f ms\n", argv[1], times[RUNS / 2]);
    return 0;
}
