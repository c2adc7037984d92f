/* What every part of the benchmark needs: a clock, random numbers, and calls that succeed or exit.
 */
#ifndef BENCH_SUPPORT_H
#define BENCH_SUPPORT_H

#include "build.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* The exit statuses, besides 0. */
enum { EXIT_WRONG_RESULT = 1, EXIT_CANNOT_RUN = 2 };

/* Prints the message after the program's name, and exits with EXIT_CANNOT_RUN. */
__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *format, ...);

/* Fails with the library's message unless the status is MULACC_OK. */
void require_ok(mulacc_status status);

mulacc_context *context_with_threads(int threads);

/* reallocarray that fails rather than return NULL. */
void *resize(void *array, size_t count, size_t element_bytes);

/* A buffer that starts `offset` bytes after a 64-byte boundary. */
void *buffer_create(size_t bytes, int offset);
void buffer_destroy(void *buffer, int offset);

double seconds_now(void);

/* The next 64 random bits of the sequence that `state` began as the seed of. */
static inline uint64_t random_bits(uint64_t *state) {
    /* Knuth's linear congruential generator. Its low bits are weak, so the high ones are mixed in.
     */
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state ^ (*state >> 32);
}

/* Uniform in [-1, 1). */
static inline double random_real(uint64_t *state) {
    return (double)(int64_t)(random_bits(state) >> 11) * 0x1p-52 - 1;
}

/* Uniform from `least` to `most`. */
static inline int random_between(uint64_t *state, int least, int most) {
    return least + (int)(random_bits(state) % (uint64_t)(most - least + 1));
}

/* From `least` to `most`, with a uniform logarithm. */
int random_size(uint64_t *state, int least, int most);

#endif
