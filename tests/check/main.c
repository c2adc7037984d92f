/* Checks and times every kernel that this CPU can run, and names the others. It is a plain program
 * so that it also runs under an emulator. */
#include "check.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/context.h"

/* The features whose instructions this build has replaced. It then checks only their kernels. */
#ifndef REPLACED
#define REPLACED 0
#endif

/* Prints the kernel's name, and says whether this run checks it. */
static bool announce(const char *family, const char *name, uint32_t needs, uint32_t features) {
    printf("%-5s%-23s", family, name);
    fflush(stdout);
    if (needs & ~features)
        puts("skipped: this CPU lacks its instructions");
    return !(needs & ~features);
}

static bool check_transforms_and_blas(uint32_t features, check_options options) {
    bool passed = true;
    for (const struct fft_kernel *const *kernel = mla_fft_kernels; *kernel; kernel++) {
        if ((REPLACED && !((*kernel)->features & CPU_AVX512)) ||
            !announce("fft", (*kernel)->name, (*kernel)->features,
                      features | (REPLACED ? CPU_AVX512 : 0)))
            continue;
        const int cases = check_fft_kernel(*kernel, options);
        printf(cases ? "%5d transforms and signal calls passed\n" : "FAILED\n", cases);
        passed &= cases > 0;
        if ((*kernel)->type == MULACC_F64 &&
            !(*kernel)->paired) { /* once for each instruction set */
            announce("blas", mla_isa_name((*kernel)->features), 0, 0);
            const int calls = check_blas((*kernel)->features, options);
            printf(calls ? "%5d random calls passed\n" : "FAILED\n", calls);
            passed &= calls > 0;
        }
    }
    return passed;
}

static bool check_all(uint32_t features, check_options options) {
    bool passed = check_transforms_and_blas(features, options);
    for (const struct nn_kernel *const *kernel = mla_nn_kernels; *kernel && !REPLACED; kernel++) {
        if (!announce("nn", (*kernel)->name, (*kernel)->features, features))
            continue;
        const int calls = check_nn_kernel(*kernel, options);
        printf(calls ? "%5d random calls passed\n" : "FAILED\n", calls);
        passed &= calls > 0;
    }
    features |= REPLACED;
    for (const struct gemm_kernel *const *kernel = mla_gemm_kernels; *kernel; kernel++) {
        if ((REPLACED && !((*kernel)->features & REPLACED)) ||
            !announce("gemm", (*kernel)->name, (*kernel)->features, features))
            continue;
        const int cases = check_kernel(*kernel, options);
        const int convolutions = cases ? check_conv_kernel(*kernel, options) : 0;
        passed &= convolutions > 0;
        printf(convolutions ? "%5d products and %4d convolutions passed" : "FAILED", cases,
               convolutions);
        if (cases && !options.quick)
            printf(", %6.1f GOPS", time_kernel(*kernel));
        putchar('\n');
    }
    return passed;
}

int main(int argc, char **argv) {
    static const struct option known[] = {{"quick", no_argument, NULL, 'q'},
                                          {"no-guard-pages", no_argument, NULL, 'g'},
                                          {"expect-isa", required_argument, NULL, 'i'},
                                          {"digest", no_argument, NULL, 'd'},
                                          {0}};
    check_options options = {.guard_pages = true};
    const char *expected = NULL;
    bool only_digest = false;
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        options.quick |= option == 'q';
        options.guard_pages &= option != 'g';
        only_digest |= option == 'd';
        expected = option == 'i' ? optarg : expected;
        if (option == '?') {
            fputs(
                "usage: mulacc-check [--quick] [--no-guard-pages] [--expect-isa NAME] [--digest]\n",
                stderr);
            return EXIT_FAILURE;
        }
    }

    setenv("MULACC_OVERSUBSCRIBE", "1", true); /* so that every machine checks the same plans */
    const mulacc_context *context = NULL;
    if (mla_resolve_context(&context) != MULACC_OK) {
        fprintf(stderr, "%s\n", mulacc_error_message());
        return EXIT_FAILURE;
    }
    const char *isa = mla_isa_name(context->cpu.features);
    if (expected && strcmp(isa, expected) != 0) {
        fprintf(stderr, "dispatch chose %s, not %s\n", isa, expected);
        return EXIT_FAILURE;
    }
    if (only_digest) {
        printf("%016" PRIx64 "\n", digest());
        return EXIT_SUCCESS;
    }
    return check_all(context->cpu.features, options) ? EXIT_SUCCESS : EXIT_FAILURE;
}
