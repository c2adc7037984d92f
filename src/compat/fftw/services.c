/* The calls that concern no one plan: memory, threads and wisdom. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compat/fftw/shim.h"

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

MULACC_API const char FFTW(version)[] = "fftw-3.3.10-mulacc-" MULACC_VERSION_STRING;
MULACC_API const char FFTW(cc)[] = "";
MULACC_API const char FFTW(codelet_optim)[] = "";

static void *allocate(size_t count, size_t each) {
    return count > PTRDIFF_MAX / 2 / each ? NULL : mla_allocate_aligned(count ? count * each : 1);
}

MULACC_API void *FFTW(malloc)(size_t bytes) { return allocate(bytes, 1); }
MULACC_API void *FFTW(alloc_real)(size_t count) { return allocate(count, sizeof(real)); }
MULACC_API void *FFTW(alloc_complex)(size_t count) { return allocate(count, 2 * sizeof(real)); }
MULACC_API void FFTW(free)(void *memory) { free(memory); }
MULACC_API int FFTW(alignment_of)(const real *address) { return (int)((uintptr_t)address % 16); }

static atomic_int threads = 1;

MULACC_API int FFTW(init_threads)(void) { return 1; }
MULACC_API void FFTW(plan_with_nthreads)(int count) {
    threads = (int)min64(max64(1, count), MULACC_MAX_THREADS);
}
int FFTW(planner_nthreads)(void) { return threads; }
MULACC_API void FFTW(cleanup_threads)(void) { threads = 1; }

/* The planner is always safe, takes no time to speak of, keeps nothing, and runs on OpenMP. */
MULACC_API void FFTW(make_planner_thread_safe)(void) {}
MULACC_API void FFTW(set_timelimit)(double seconds) {}
MULACC_API void FFTW(cleanup)(void) {}
MULACC_API void FFTW(threads_set_callback)(void (*loop)(void), void *data) {}

/* Plans need no wisdom. An import succeeds if there is something to read. */
static const char wisdom[] = "(mulacc)\n";

MULACC_API void FFTW(forget_wisdom)(void) {}
MULACC_API char *FFTW(export_wisdom_to_string)(void) { return strdup(wisdom); }
MULACC_API void FFTW(export_wisdom_to_file)(FILE *file) { fputs(wisdom, file); }

MULACC_API void FFTW(export_wisdom)(void (*write)(char letter, void *data), void *data) {
    for (const char *letter = wisdom; *letter; letter++)
        write(*letter, data);
}

/* Wisdom that FFTW itself left in the file is kept. */
MULACC_API int FFTW(export_wisdom_to_filename)(const char *path) {
    FILE *file = fopen(path, "ae");
    if (!file)
        return 0;
    if (fseek(file, 0, SEEK_END) != 0 || ftell(file) == 0)
        fputs(wisdom, file);
    return fclose(file) == 0;
}

/* Reads one whole list, as a caller may go on reading after it. */
MULACC_API int FFTW(import_wisdom)(int (*read)(void *data), void *data) {
    int64_t depth = 0;
    for (int letter; (letter = read(data)) != EOF;) {
        depth += (letter == '(') - (letter == ')');
        if (letter == ')' && depth <= 0)
            return depth == 0;
    }
    return 0;
}

static int read_file(void *file) { return fgetc(file); }

MULACC_API int FFTW(import_wisdom_from_file)(FILE *file) {
    return FFTW(import_wisdom)(read_file, file);
}
MULACC_API int FFTW(import_wisdom_from_string)(const char *text) {
    return strchr(text, '(') && strchr(text, ')');
}
MULACC_API int FFTW(import_system_wisdom)(void) { return 0; }

MULACC_API int FFTW(import_wisdom_from_filename)(const char *path) {
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    const int read = FFTW(import_wisdom_from_file)(file);
    fclose(file);
    return read;
}
/* NOLINTEND(misc-unused-parameters) */
