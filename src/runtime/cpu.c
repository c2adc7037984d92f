/* What the CPU offers, and the named levels that cap it. Vendor and model are never consulted. */
#include "runtime/cpu.h"

#include <stdio.h>
#include <strings.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "runtime/base.h"
#include "runtime/error.h"

static const struct {
    const char *name;
    uint32_t needs, allows;
} levels[] = {
    {"avx512", CPU_AVX512, CPU_AVX2 | CPU_AVX512},
    {"avx2", CPU_AVX2, CPU_AVX2},
    {"neon", CPU_NEON, CPU_NEON},
    {"scalar", 0, 0},
};

/* In the order of their bits. */
static const char *const feature_names[] = {"avx2", "avx512", "neon"};

static bool has_all(uint64_t bits, uint64_t wanted) { return (bits & wanted) == wanted; }

enum { OSXSAVE = 1 << 27 };

uint32_t mla_x86_features(const struct x86_registers *r) {
    const uint32_t fma = 1U << 12, avx = 1U << 28, f16c = 1U << 29, avx2 = 1U << 5;
    const uint32_t avx512_f_dq_bw_vl = 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;
    const uint64_t ymm_state = 0x06, zmm_state = 0xe6; /* what the operating system saves */

    if (!has_all(r->leaf1_ecx, OSXSAVE | fma | avx | f16c) || !has_all(r->leaf7_ebx, avx2) ||
        !has_all(r->xcr0, ymm_state))
        return 0;
    uint32_t features = CPU_AVX2;
    if (has_all(r->leaf7_ebx, avx512_f_dq_bw_vl) && has_all(r->xcr0, zmm_state))
        features |= CPU_AVX512;
    return features;
}

static uint32_t detect_features(void) {
#if defined(__x86_64__)
    struct x86_registers r = {0};
    unsigned unused;
    __get_cpuid(1, &unused, &unused, &r.leaf1_ecx, &unused);
    __get_cpuid_count(7, 0, &unused, &r.leaf7_ebx, &unused, &unused);
    if (r.leaf1_ecx & OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(r.xcr0) : "c"(0) : "rdx");
    return mla_x86_features(&r);
#elif defined(__aarch64__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMD ? CPU_NEON : 0;
#else
    return 0;
#endif
}

struct cpu mla_detect_cpu(void) {
    /* Arm reports no size, and its servers have 1 MiB or more. A size above 2 MiB is shared between
     * cores or made up by a hypervisor; the limit also keeps scratch within its bound. */
    const int64_t l2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return (struct cpu){detect_features(), l2 > 0 ? min64(max64(l2, 256 * KIB), 2 * MIB) : MIB};
}

mulacc_status mla_cap_features(const char *source, const char *name, uint32_t *features) {
    for (int i = 0; i < COUNT(levels); i++)
        if (strcasecmp(name, levels[i].name) == 0) {
            *features &= levels[i].allows;
            return MULACC_OK;
        }
    return FAIL(MULACC_ERROR_ARGUMENT,
                "%s is \"%.64s\"; the valid values are scalar, avx2, avx512 and neon", source,
                name);
}

const char *mla_isa_name(uint32_t features) {
    int i = 0;
    while (!has_all(features, levels[i].needs))
        i++;
    return levels[i].name;
}

void mla_list_features(uint32_t features, char *text, size_t size) {
    size_t used = 0;
    text[0] = '\0';
    for (int bit = 0; bit < COUNT(feature_names) && used < size; bit++)
        if (features >> bit & 1)
            used += snprintf(text + used, size - used, "%s%s", used ? " " : "", feature_names[bit]);
}
