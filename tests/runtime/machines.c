/* What the library would decide on machines other than this one. */
#include "support/assertions.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gemm/kernel.h"
#include "runtime/quota.h"

/* Nothing in the registers says who made the CPU. */
Test(machines, x86_features_need_the_cpu_and_the_operating_system) {
    const uint32_t leaf1 = 1U << 12 | 1U << 27 | 1U << 28 | 1U << 29, avx2 = 1U << 5;
    const uint32_t avx512 = avx2 | 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;
    const struct {
        struct x86_registers registers;
        uint32_t features;
    } table[] = {
        {{.leaf1_ecx = leaf1, .leaf7_ebx = avx2, .xcr0 = 0x07}, CPU_AVX2},
        {{.leaf1_ecx = leaf1, .leaf7_ebx = avx512, .xcr0 = 0xe7}, CPU_AVX2 | CPU_AVX512},
        {{.leaf1_ecx = leaf1, .leaf7_ebx = avx512, .xcr0 = 0x07}, CPU_AVX2},
        {{.leaf1_ecx = leaf1, .leaf7_ebx = avx2 | 1U << 16, .xcr0 = 0xe7}, CPU_AVX2},
        {{.leaf1_ecx = leaf1, .leaf7_ebx = avx512, .xcr0 = 0x03}, 0},
        {{.leaf1_ecx = leaf1 & ~(1U << 12), .leaf7_ebx = avx2, .xcr0 = 0x07}, 0},
        {{leaf1, avx512, 0xe7, 1U << 11, 0, 0}, CPU_AVX2 | CPU_AVX512 | CPU_AVX512_VNNI},
        {{leaf1, avx512, 0xe7, 0, 1U << 24, 1U << 5},
         CPU_AVX2 | CPU_AVX512 | CPU_AMX | CPU_AVX512_BF16},
        {{leaf1, avx512, 0x07, 1U << 11, 1U << 24, 3U << 4}, CPU_AVX2 | CPU_AVX_VNNI},
    };
    for (int i = 0; i < COUNT(table); i++)
        cr_assert(mla_x86_features(&table[i].registers) == table[i].features, "row %d", i);
}

#ifdef __x86_64__
Test(machines, the_bf16_instruction_is_left_alone_where_it_is_slow) {
    const uint32_t zen4 = CPU_AVX2 | CPU_AVX512 | CPU_AVX512_VNNI | CPU_AVX512_BF16;
    const struct gemm_kernel *real = find_kernel(zen4, MULACC_F32, false);
    cr_assert_str_eq(find_word_kernel(zen4, MULACC_BF16, real)->name, "avx512_bf16");
    cr_assert_null(find_word_kernel(zen4 | CPU_AMX, MULACC_BF16, real));
    cr_assert_str_eq(find_word_kernel(zen4 | CPU_AMX, MULACC_S8, real)->name, "avx512_vnni");
}
#endif

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

Test(machines, container_quota) {
    char folder[] = "/tmp/mulacc-quota-XXXXXX";
    cr_assert(mkdtemp(folder) && chdir(folder) == 0 && mkdir("job", 0700) == 0 &&
              mkdir("cpu", 0700) == 0);
    write_file("groups", "0::/job\n");
    const struct {
        const char *own, *parents;
        int cpus;
    } table[] = {{"200000 100000\n", "max 100000\n", 2},
                 {"50000 100000\n", "max 100000\n", 1},
                 {"max 100000\n", "max 100000\n", INT_MAX},
                 {"800000 100000\n", "250000 100000\n", 3}};
    for (int i = 0; i < COUNT(table); i++) {
        write_file("job/cpu.max", table[i].own);
        write_file("cpu.max", table[i].parents);
        cr_expect(mla_cpu_quota("groups", ".") == table[i].cpus, "row %d", i);
    }

    write_file("groups", "5:memory:/\n4:cpu,cpuacct:/docker/1f\n");
    write_file("cpu/cpu.cfs_period_us", "100000\n");
    write_file("cpu/cpu.cfs_quota_us", "400000\n");
    cr_expect(mla_cpu_quota("groups", ".") == 4);
    write_file("cpu/cpu.cfs_quota_us", "-1\n");
    cr_expect(mla_cpu_quota("groups", ".") == INT_MAX);
    cr_expect(mla_cpu_quota("absent", ".") == INT_MAX);

    const char *made[] = {
        "groups", "cpu.max", "job/cpu.max", "job", "cpu/cpu.cfs_period_us", "cpu/cpu.cfs_quota_us",
        "cpu",    folder};
    for (int i = 0; i < COUNT(made); i++)
        cr_expect(remove(made[i]) == 0);
}
