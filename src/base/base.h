/* Small helpers that every other file may use. */
#ifndef MLA_BASE_BASE_H
#define MLA_BASE_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* For functions whose constant arguments must fold, or whose vectors must stay in registers. */
#if defined(COMPACT) /* see simd/meson.build */
#define INLINE static inline
#else
#define INLINE static inline __attribute__((always_inline))
#endif
/* Instrumenting unrolled kernels for the sanitizers takes minutes. */
#if defined(COMPACT) || defined(__SANITIZE_ADDRESS__)
#define UNROLL
#elif defined(__clang__) /* given a count, it unrolls before inlining, and then never in full */
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
/* What validation has made sure of. It informs the analyser, and the sanitizer checks it. */
#define ASSUME(condition) ((condition) ? (void)0 : __builtin_unreachable())
/* NOLINTNEXTLINE(bugprone-sizeof-expression): it objects to arrays of pointers */
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { KIB = 1024, MIB = 1024 * 1024, CACHE_LINE = 64 };

struct range {
    int64_t begin, end;
};

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t abs64(int64_t a) { return a < 0 ? -a : a; }
static inline int64_t div_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return div_up(a, b) * b; }

/* Rows an odd number of cache lines apart fall into different sets of the cache. */
static inline ptrdiff_t odd_lines(int64_t bytes) {
    return round_up(bytes, CACHE_LINE) | CACHE_LINE;
}

#endif
