/* simd/dot.h's one instruction in plain code, for a CPU that lacks it. */
#ifndef TESTS_STAND_IN_H
#define TESTS_STAND_IN_H

#include <simde/x86/avx512/dpbf16.h>
#include <simde/x86/avx512/dpbusd.h>

/* Not inlined, or the unrolled tiles would take minutes to compile. */
static __attribute__((noinline)) vec v_dot(vec sum, uvec a, uvec b) {
#if defined(DOT_BF16)
#define DOT_FEATURES CPU_AVX512_BF16
    return (vec)simde_mm512_dpbf16_ps((simde__m512)sum, (simde__m512bh)a, (simde__m512bh)b);
#elif defined(ISA_AVX512)
#define DOT_FEATURES CPU_AVX512_VNNI
    return (vec)simde_mm512_dpbusd_epi32((simde__m512i)sum, (simde__m512i)a, (simde__m512i)b);
#else
#define DOT_FEATURES CPU_AVX_VNNI
    return (vec)simde_mm256_dpbusd_epi32((simde__m256i)sum, (simde__m256i)a, (simde__m256i)b);
#endif
}

#endif
