/* What the library would decide on machines other than this one. */
#include "assertions.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gemm/plan.h"
#include "gemm/validate.h"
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

/* Selection reads no element, so the operands need no memory. */
static struct gemm_plan plan_for(sizes size, int transposes, int64_t l2_bytes, int threads) {
    const mulacc_context *context = NULL;
    assert_ok(mla_resolve_context(&context));
    const int64_t rows[] = {size.m, size.k, size.m}, columns[] = {size.k, size.n, size.n};
    mulacc_tensor t[3];
    for (int i = 0; i < 3; i++) {
        const void *nowhere = (const char *)context + ((i + INT64_C(1)) << 50);
        t[i] = transposes >> i & 1
                   ? transposed(mulacc_matrix(nowhere, MULACC_F32, columns[i], rows[i]))
                   : mulacc_matrix(nowhere, MULACC_F32, rows[i], columns[i]);
    }
    struct gemm_problem problem = {0};
    assert_ok(mla_gemm_validate(context, &t[0], &t[1], &t[2], NULL, 0, false, &problem));
    struct gemm_plan plan;
    mla_gemm_select(&problem, &(struct cpu){context->cpu.features, l2_bytes}, threads, &plan);
    return plan;
}

Test(machines, any_cache_and_core_count_keeps_the_bounds_and_the_chunks) {
    for (int i = 0; i < 3000; i++) {
        const sizes size = random_sizes(1 << random_between(7, 20));
        const int64_t l2_bytes = 256 * KIB << i % 4;
        const struct gemm_plan one = plan_for(size, i / 4 % 8, l2_bytes, 1);
        const struct gemm_plan many = plan_for(size, i / 4 % 8, l2_bytes, random_between(2, 200));
        cr_assert(one.scratch.thread_bytes < 8 * MIB);
        cr_assert(many.scratch.thread_bytes + many.scratch.shared_bytes < 8 * MIB);
        if (one.method != SMALL)
            cr_assert(one.method == many.method && one.kc == many.kc &&
                      one.swapped == many.swapped);
    }
}

Test(machines, sixty_four_cores_all_get_work) {
    const sizes list[] = {{2048, 2048, 2048}, {1, 11008, 4096}, {8, 8, 1000000}, {100000, 16, 64}};
    for (int i = 0; i < COUNT(list); i++) {
        const struct gemm_plan plan = plan_for(list[i], 2, MIB, 64);
        cr_assert(max64(plan.split_chunks, plan.row_tasks * plan.column_tasks) >= 56, "row %d", i);
    }
}
