/* What the process's environment decides. This is the only file that calls getenv. */
#include "runtime/settings.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/error.h"

enum { VALUE_BYTES = 160 };

struct team_settings mla_team_settings;
static struct settings settings;
static char complaint[256];

/* Copies a variable without its surrounding blanks. An empty one counts as unset. */
static bool read_variable(const char *name, char value[VALUE_BYTES]) {
    const char *text = getenv(name);
    if (!text)
        return false;
    while (isspace((unsigned char)*text))
        text++;
    int64_t length = (int64_t)strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    (void)snprintf(value, VALUE_BYTES, "%.*s", (int)min64(length, VALUE_BYTES - 1), text);
    return length > 0;
}

static mulacc_status read_number(const char *name, int highest, int *number) {
    char value[VALUE_BYTES], *end;
    if (!read_variable(name, value))
        return MULACC_OK;
    const long parsed = strtol(value, &end, 10);
    if (*end || parsed < 0 || parsed > highest)
        return FAIL(MULACC_ERROR_ENVIRONMENT,
                    "%s is \"%s\"; it must be a whole number from 0 to %d", name, value, highest);
    *number = (int)parsed;
    return MULACC_OK;
}

static mulacc_status read_environment(void) {
    char value[VALUE_BYTES];
    if (read_variable("MULACC_ISA", value))
        TRY(mla_cap_features("MULACC_ISA", value, &settings.cpu.features));
    if (read_variable("MULACC_DISABLE", value))
        TRY(mla_disable_features("MULACC_DISABLE", value, &settings.cpu.features));
    TRY(read_number("MULACC_NUM_THREADS", MULACC_MAX_THREADS, &settings.threads));
    int verbose = 0;
    TRY(read_number("MULACC_VERBOSE", 1, &verbose));
    settings.verbose = verbose;
    int oversubscribes = 0;
    TRY(read_number("MULACC_OVERSUBSCRIBE", 1, &oversubscribes));
    mla_team_settings.oversubscribes = oversubscribes;
    return MULACC_OK;
}

/* These belong to OpenMP, so a bad value is not ours to refuse. The thread count may be a list, of
 * which the first is the outermost team's, and a stack's size is in KiB unless it has a unit. */
static void read_openmp_variables(void) {
    char value[VALUE_BYTES], *unit;
    if (read_variable("OMP_NUM_THREADS", value))
        mla_team_settings.openmp_threads =
            (int)min64(max64(0, strtol(value, NULL, 10)), MULACC_MAX_THREADS);
    if (read_variable("OMP_STACKSIZE", value) || read_variable("GOMP_STACKSIZE", value)) {
        const int64_t size = min64(max64(0, strtol(value, &unit, 10)), UINT32_MAX);
        const int letter = tolower((unsigned char)unit[strspn(unit, " \t")]);
        const int shift = letter == 'b' ? 0 : letter == 'm' ? 20 : letter == 'g' ? 30 : 10;
        mla_team_settings.openmp_stack_bytes = size << shift;
    }
}

static void initialise(void) {
    read_openmp_variables();
    settings.cpu = mla_detect_cpu();
    mla_list_features(settings.cpu.features, settings.features, sizeof settings.features);
    if (read_environment() != MULACC_OK)
        (void)snprintf(complaint, sizeof complaint, "%s", mulacc_error_message());
}

mulacc_status mla_settings(const struct settings **result) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise);
    if (complaint[0])
        return FAIL(MULACC_ERROR_ENVIRONMENT, "%s", complaint);
    *result = &settings;
    return MULACC_OK;
}
