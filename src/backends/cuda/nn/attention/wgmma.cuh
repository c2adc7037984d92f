// The two warp-group products of attention, for 64 rows and 16 steps.
#pragma once

#include "backends/cuda/gemm/hopper.cuh"

// Every operand but the accumulators comes first and is marked as written, so that the numbers of
// all the operands are the same for any count of accumulators.
// clang-format off
#define AFTER_32 "%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34"
#define AFTER_40 AFTER_32 ",%35,%36,%37,%38,%39,%40,%41,%42"
#define AFTER_48 AFTER_40 ",%43,%44,%45,%46,%47,%48,%49,%50"
#define AFTER_64 AFTER_48 ",%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66"
#define AFTER_88 AFTER_64 ",%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90"
#define AFTER_96 AFTER_88 ",%91,%92,%93,%94,%95,%96,%97,%98"
#define AFTER_128 AFTER_96 ",%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129,%130"
#define FLOATS_32 THIRTY_TWO("+f", 0)
#define FLOATS_40 FLOATS_32, EIGHT("+f", 32)
#define FLOATS_48 FLOATS_40, EIGHT("+f", 40)
#define FLOATS_64 FLOATS_32, THIRTY_TWO("+f", 32)
#define FLOATS_88 FLOATS_64, EIGHT("+f", 64), EIGHT("+f", 72), EIGHT("+f", 80)
#define FLOATS_96 FLOATS_64, THIRTY_TWO("+f", 64)
#define FLOATS_128 FLOATS_96, THIRTY_TWO("+f", 96)
#define SCORES(n, count, type)                                                                     \
    asm volatile("{.reg .pred adds; setp.ne.b32 adds, %2, 0; wgmma.mma_async.sync.aligned.m64n" #n \
                 "k16.f32." type "." type " {" AFTER_##count "}, %0, %1, adds, 1, 1, 0, 0;}"       \
                 : "+l"(q), "+l"(k), "+r"(adds), FLOATS_##count)
#define VALUES(n, count, type, a)                                                                  \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type                   \
                 " {" AFTER_##count "}, {%1, %2, " a "}, %0, 1, 1, 1, 1;"                          \
                 : "+l"(v), "+r"(w[0]), "+r"(w[1]), FLOATS_##count : "r"(w[2]), "r"(w[3]))

// d = q k^T, or with `adds` d + q k^T. Both operands are descriptors of shared memory.
template <class T, int COUNT> DEVICE void multiply_keys(float (&d)[COUNT], uint64_t q, uint64_t k, int adds) {
    constexpr bool F16 = std::is_same_v<T, __half>;
    static_assert(COUNT == 32 || COUNT == 40 || COUNT == 48 || COUNT == 64 || COUNT == 88);
    if constexpr (COUNT == 32) { if constexpr (F16) SCORES(64, 32, "f16"); else SCORES(64, 32, "bf16"); }
    if constexpr (COUNT == 40) { if constexpr (F16) SCORES(80, 40, "f16"); else SCORES(80, 40, "bf16"); }
    if constexpr (COUNT == 48) { if constexpr (F16) SCORES(96, 48, "f16"); else SCORES(96, 48, "bf16"); }
    if constexpr (COUNT == 64) { if constexpr (F16) SCORES(128, 64, "f16"); else SCORES(128, 64, "bf16"); }
    if constexpr (COUNT == 88) { if constexpr (F16) SCORES(176, 88, "f16"); else SCORES(176, 88, "bf16"); }
}

// d += w v, where the weights are four words in registers, and v lies with a row for each step.
template <class T, int COUNT> DEVICE void multiply_values(float (&d)[COUNT], uint32_t *w, uint64_t v) {
    constexpr bool F16 = std::is_same_v<T, __half>;
    static_assert(COUNT == 32 || COUNT == 48 || COUNT == 64 || COUNT == 96 || COUNT == 128);
    if constexpr (COUNT == 32) { if constexpr (F16) VALUES(64, 32, "f16", "%35, %36"); else VALUES(64, 32, "bf16", "%35, %36"); }
    if constexpr (COUNT == 48) { if constexpr (F16) VALUES(96, 48, "f16", "%51, %52"); else VALUES(96, 48, "bf16", "%51, %52"); }
    if constexpr (COUNT == 64) { if constexpr (F16) VALUES(128, 64, "f16", "%67, %68"); else VALUES(128, 64, "bf16", "%67, %68"); }
    if constexpr (COUNT == 96) { if constexpr (F16) VALUES(192, 96, "f16", "%99, %100"); else VALUES(192, 96, "bf16", "%99, %100"); }
    if constexpr (COUNT == 128) { if constexpr (F16) VALUES(256, 128, "f16", "%131, %132"); else VALUES(256, 128, "bf16", "%131, %132"); }
}
// clang-format on
