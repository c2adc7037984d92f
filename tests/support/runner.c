/* Runs the suites, or skips them by name if MULACC_ISA asks for more than this CPU has. */
#include <criterion/criterion.h>
#include <mulacc/mulacc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MESON_SKIP = 77 };

/* The compiler's opinion, so that a fault in the library's detection cannot pass as a skip. */
static bool cpu_may_lack(const char *isa) {
#ifdef __x86_64__
    if (strcmp(isa, "avx2") == 0)
        return !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma");
    if (strcmp(isa, "avx512") == 0)
        return !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl");
#endif
    (void)isa;
    return false;
}

int main(int argc, char **argv) {
    /* Otherwise a small machine would never plan for a large team, or run one. */
    setenv("MULACC_OVERSUBSCRIBE", "1", true);
    mulacc_info info = MULACC_INFO_INIT;
    if (mulacc_get_info(NULL, &info) != MULACC_OK) {
        fprintf(stderr, "%s\n", mulacc_error_message());
        return EXIT_FAILURE;
    }
    const char *wanted = getenv("MULACC_ISA");
    if (wanted && strcmp(wanted, info.isa) != 0) {
        printf("Not run: %s was asked for, and the library uses %s here\n", wanted, info.isa);
        return cpu_may_lack(wanted) ? MESON_SKIP : EXIT_FAILURE;
    }

    struct criterion_test_set *tests = criterion_initialize();
    bool passed = !criterion_handle_args(argc, argv, true) || criterion_run_all_tests(tests);
    criterion_finalize(tests);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
