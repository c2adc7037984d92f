/* What ggml calls when it loads the plug-in: the checks that can leave the program as it was. */
#include <ggml.h>
#include <mulacc/mulacc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"
#ifndef SOURCE_VERSION
#include "ggml_source.h"
#endif

/* A ggml from before these existed must get the message too. */
#pragma weak ggml_version
#pragma weak ggml_commit
/* LD_PRELOAD also reaches programs without ggml. */
#pragma weak ggml_backend_reg_count

/* ggml's tables change between releases too. It reports a short hash, perhaps with "-dirty". */
static bool commits_differ(const char *commit) {
    const size_t digits = strspn(commit, "0123456789abcdef");
    return strncmp(commit, SOURCE_COMMIT, digits) != 0 && SOURCE_COMMIT[0];
}

/* Where neither side knows its commit, most changes still show as a shift in these numbers. */
static bool operators_differ(void) {
    return strcmp(ggml_op_name(GGML_OP_FLASH_ATTN_EXT), "FLASH_ATTN_EXT") != 0 ||
           strcmp(ggml_op_name(GGML_OP_GLU), "GLU") != 0;
}

static bool matches_host(void) {
    if (!ggml_backend_reg_count) {
        fputs("mulacc: not used: the plug-in was loaded before ggml. Put libggml.so ahead of it in "
              "LD_PRELOAD.\n",
              stderr);
        return false;
    }
    const char *version = ggml_version ? ggml_version() : "unknown";
    const char *commit = ggml_commit ? ggml_commit() : "unknown";
    if (strcmp(version, SOURCE_VERSION) == 0 && !commits_differ(commit) && !operators_differ())
        return true;
    fprintf(stderr,
            "mulacc: not used: the plug-in was built for ggml %s (commit %.9s), but this program "
            "has another, %s (commit %s). Build both from one source, with -Dggml_source=DIR.\n",
            SOURCE_VERSION, SOURCE_COMMIT[0] ? SOURCE_COMMIT : "unknown", version, commit);
    return false;
}

/* Returns NULL if the plug-in is of use here. */
static const char *obstacle(void) {
    mulacc_info info = MULACC_INFO_INIT;
    if (mulacc_get_info(NULL, &info) != MULACC_OK)
        return mulacc_error_message();
    if (strcmp(info.isa, "scalar") == 0)
        return "it needs AVX2, AVX-512 or NEON to be faster than ggml";
    if (!ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU))
        return "ggml's CPU back end must be loaded first";
    return NULL;
}

MULACC_API ggml_backend_reg_t ggml_backend_init(void) {
    if (!matches_host())
        return NULL;
    const char *reason = obstacle();
    ggml_backend_reg_t registry = reason ? NULL : register_device();
    if (!registry)
        fprintf(stderr, "mulacc: not used: %s\n", reason ? reason : mulacc_error_message());
    return registry;
}

/* Where the CPU back end is linked in, most of llama.cpp's programs never read GGML_BACKEND_PATH.
 * LD_PRELOAD serves those: a preloaded library starts after the program's own. */
__attribute__((constructor)) static void start_if_preloaded(void) {
    const char *preloaded = getenv("LD_PRELOAD");
    if (preloaded && strstr(preloaded, "libggml-mulacc") && ggml_backend_reg_count &&
        ggml_backend_reg_count())
        ggml_backend_init();
}
