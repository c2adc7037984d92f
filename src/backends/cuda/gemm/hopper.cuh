// Wraps Hopper's instructions: mbarriers, TMA (the Tensor Memory Accelerator), and wgmma.
#pragma once

#include "backends/cuda/gemm/gemm.cuh"

DEVICE void barrier_init(uint32_t barrier, int count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}

DEVICE void barrier_expect(uint32_t barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

// Arrives on the barrier at this address in one block of the cluster.
DEVICE void barrier_arrive(uint32_t barrier, uint32_t block) {
    asm volatile("{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(barrier),
                 "r"(block)
                 : "memory");
}

DEVICE void barrier_wait(uint32_t barrier, uint32_t parity) {
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                 "@!done bra again;}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// Is true in one thread of the warp. The compiler then knows that it is one, and drops its loops
// over lanes.
DEVICE bool elected() {
    int is;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(is));
    return is;
}

DEVICE void cluster_sync() {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}
DEVICE void group_sync(int group) { asm volatile("bar.sync %0, 128;" ::"r"(group + 1) : "memory"); }

DEVICE void prefetch_map(const CUtensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// With `blocks`, the box and the signal go to the same addresses in each block of the cluster whose
// bit is set there.
DEVICE void multicast_box(uint32_t to, const CUtensorMap &map, int4 at, uint32_t barrier,
                          uint16_t blocks) {
    if (blocks)
        asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes."
                     "multicast::cluster"
                     " [%0], [%1, {%2,%3,%4,%5}], [%6], %7;" ::"r"(to),
                     "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier),
                     "h"(blocks)
                     : "memory");
    else
        asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2,%3,%4,%5}], [%6];" ::"r"(to),
                     "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier)
                     : "memory");
}

DEVICE void load_box(uint32_t to, const CUtensorMap &map, int4 at, uint32_t barrier, bool to_both) {
    multicast_box(to, map, at, barrier, to_both ? 3 : 0);
}

DEVICE void store_box(const CUtensorMap &map, int4 at, uint32_t from) {
    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1,%2,%3,%4}], [%5];"
                 "cp.async.bulk.commit_group;" ::"l"(&map),
                 "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(from)
                 : "memory");
}

// Waits until no more than this many of the thread's stores are still reading shared memory.
template <int PENDING> DEVICE void await_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Lets TMA see this thread's stores to shared memory.
DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A slab is 64 swizzled rows of 128 bytes: 64 lines of a k-major operand, or 64 steps of an
// MN-major one.
constexpr int SLAB = 64 * 128;

// Makes wgmma's descriptor of a slab. Groups of eight rows are 1024 bytes apart, and an MN-major
// operand's next 64 lines are a slab further on.
DEVICE uint64_t descriptor(uint32_t slab) {
    return ((slab & 0x3ffff) >> 4 | (SLAB >> 4) << 16) | uint64_t{1024 >> 4 | 1 << 30} << 32;
}

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Stops the compiler from moving uses of the accumulators across a wait.
template <class V, int COUNT> DEVICE void pin(V (&acc)[COUNT]) {
    UNROLL
    for (V &sum : acc) {
        if constexpr (std::is_integral_v<V>)
            asm volatile("" : "+r"(sum)::"memory");
        else
            asm volatile("" : "+f"(sum)::"memory");
    }
}

// The accumulators come last in the asm's list, so their numbers do not depend on their count.
// clang-format off
#define NAMES_8 "%3,%4,%5,%6,%7,%8,%9,%10"
#define NAMES_16 NAMES_8 ",%11,%12,%13,%14,%15,%16,%17,%18"
#define NAMES_24 NAMES_16 ",%19,%20,%21,%22,%23,%24,%25,%26"
#define NAMES_32 NAMES_24 ",%27,%28,%29,%30,%31,%32,%33,%34"
#define NAMES_40 NAMES_32 ",%35,%36,%37,%38,%39,%40,%41,%42"
#define NAMES_48 NAMES_40 ",%43,%44,%45,%46,%47,%48,%49,%50"
#define NAMES_56 NAMES_48 ",%51,%52,%53,%54,%55,%56,%57,%58"
#define NAMES_64 NAMES_56 ",%59,%60,%61,%62,%63,%64,%65,%66"
#define NAMES_72 NAMES_64 ",%67,%68,%69,%70,%71,%72,%73,%74"
#define NAMES_80 NAMES_72 ",%75,%76,%77,%78,%79,%80,%81,%82"
#define NAMES_88 NAMES_80 ",%83,%84,%85,%86,%87,%88,%89,%90"
#define NAMES_96 NAMES_88 ",%91,%92,%93,%94,%95,%96,%97,%98"
#define NAMES_104 NAMES_96 ",%99,%100,%101,%102,%103,%104,%105,%106"
#define NAMES_112 NAMES_104 ",%107,%108,%109,%110,%111,%112,%113,%114"
#define NAMES_120 NAMES_112 ",%115,%116,%117,%118,%119,%120,%121,%122"
#define NAMES_128 NAMES_120 ",%123,%124,%125,%126,%127,%128,%129,%130"
#define EIGHT(c, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3]), c(d[i + 4]), c(d[i + 5]), c(d[i + 6]), c(d[i + 7])
#define ACC_8(c) EIGHT(c, 0)
#define ACC_16(c) ACC_8(c), EIGHT(c, 8)
#define ACC_24(c) ACC_16(c), EIGHT(c, 16)
#define ACC_32(c) ACC_24(c), EIGHT(c, 24)
#define ACC_40(c) ACC_32(c), EIGHT(c, 32)
#define ACC_48(c) ACC_40(c), EIGHT(c, 40)
#define ACC_56(c) ACC_48(c), EIGHT(c, 48)
#define ACC_64(c) ACC_56(c), EIGHT(c, 56)
#define ACC_72(c) ACC_64(c), EIGHT(c, 64)
#define ACC_80(c) ACC_72(c), EIGHT(c, 72)
#define ACC_88(c) ACC_80(c), EIGHT(c, 80)
#define ACC_96(c) ACC_88(c), EIGHT(c, 88)
#define ACC_104(c) ACC_96(c), EIGHT(c, 96)
#define ACC_112(c) ACC_104(c), EIGHT(c, 104)
#define ACC_120(c) ACC_112(c), EIGHT(c, 112)
#define ACC_128(c) ACC_120(c), EIGHT(c, 120)
#define WGMMA(n, count, c, types, tail)                                                            \
    asm volatile("{.reg .pred adds; setp.ne.b32 adds, %2, 0;"                                      \
                 "wgmma.mma_async.sync.aligned.m64n" #n types " {" NAMES_##count "}, %0, %1, adds" tail ";}" \
                 : "+l"(a), "+l"(b), "+r"(adds), ACC_##count(c))
#define ANY_WGMMA(c, types, tail)                                                                  \
    do {                                                                                           \
        if constexpr (COUNT == 8) WGMMA(16, 8, c, types, tail);                                    \
        else if constexpr (COUNT == 16) WGMMA(32, 16, c, types, tail);                             \
        else if constexpr (COUNT == 24) WGMMA(48, 24, c, types, tail);                             \
        else if constexpr (COUNT == 32) WGMMA(64, 32, c, types, tail);                             \
        else if constexpr (COUNT == 40) WGMMA(80, 40, c, types, tail);                             \
        else if constexpr (COUNT == 48) WGMMA(96, 48, c, types, tail);                             \
        else if constexpr (COUNT == 56) WGMMA(112, 56, c, types, tail);                            \
        else if constexpr (COUNT == 64) WGMMA(128, 64, c, types, tail);                            \
        else if constexpr (COUNT == 72) WGMMA(144, 72, c, types, tail);                            \
        else if constexpr (COUNT == 80) WGMMA(160, 80, c, types, tail);                            \
        else if constexpr (COUNT == 88) WGMMA(176, 88, c, types, tail);                            \
        else if constexpr (COUNT == 96) WGMMA(192, 96, c, types, tail);                            \
        else if constexpr (COUNT == 104) WGMMA(208, 104, c, types, tail);                          \
        else if constexpr (COUNT == 112) WGMMA(224, 112, c, types, tail);                          \
        else if constexpr (COUNT == 120) WGMMA(240, 120, c, types, tail);                          \
        else WGMMA(256, 128, c, types, tail);                                                      \
    } while (0)

// d = a b, or with `adds` d + a b, for 64 rows and 32 bytes of k. Bits 0 and 1 of FORM say of A and
// of B that a 16-bit operand is MN-major, or that an integer one is unsigned.
template <instruction KIND, int FORM, class V, int COUNT>
DEVICE void wgmma(V (&d)[COUNT], uint64_t a, uint64_t b, int adds) {
    if constexpr (KIND == instruction::INTEGER) {
        if constexpr (FORM == 0) ANY_WGMMA("+r", "k32.s32.s8.s8", "");
        if constexpr (FORM == 1) ANY_WGMMA("+r", "k32.s32.u8.s8", "");
        if constexpr (FORM == 2) ANY_WGMMA("+r", "k32.s32.s8.u8", "");
        if constexpr (FORM == 3) ANY_WGMMA("+r", "k32.s32.u8.u8", "");
    } else if constexpr (KIND == instruction::BF16) {
        if constexpr (FORM == 0) ANY_WGMMA("+f", "k16.f32.bf16.bf16", ", 1, 1, 0, 0");
        if constexpr (FORM == 1) ANY_WGMMA("+f", "k16.f32.bf16.bf16", ", 1, 1, 1, 0");
        if constexpr (FORM == 2) ANY_WGMMA("+f", "k16.f32.bf16.bf16", ", 1, 1, 0, 1");
        if constexpr (FORM == 3) ANY_WGMMA("+f", "k16.f32.bf16.bf16", ", 1, 1, 1, 1");
    } else if constexpr (KIND == instruction::F16) {
        if constexpr (FORM == 0) ANY_WGMMA("+f", "k16.f32.f16.f16", ", 1, 1, 0, 0");
        if constexpr (FORM == 1) ANY_WGMMA("+f", "k16.f32.f16.f16", ", 1, 1, 1, 0");
        if constexpr (FORM == 2) ANY_WGMMA("+f", "k16.f32.f16.f16", ", 1, 1, 0, 1");
        if constexpr (FORM == 3) ANY_WGMMA("+f", "k16.f32.f16.f16", ", 1, 1, 1, 1");
    } else {
        ANY_WGMMA("+f", "k8.f32.tf32.tf32", ", 1, 1");
    }
}
// clang-format on
