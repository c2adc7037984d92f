// The main loops of the shaped pipeline. An instruction names its width, its type and its operands'
// layouts, so there is a loop for each.
#pragma once

#include "backends/cuda/gemm/ring.cuh"

// These extend hopper.cuh's lists to the odd multiples of 8 columns, and to an A in registers.
// clang-format off
#define NAMES_12 NAMES_8 ",%11,%12,%13,%14"
#define NAMES_20 NAMES_16 ",%19,%20,%21,%22"
#define NAMES_28 NAMES_24 ",%27,%28,%29,%30"
#define NAMES_36 NAMES_32 ",%35,%36,%37,%38"
#define NAMES_44 NAMES_40 ",%43,%44,%45,%46"
#define NAMES_52 NAMES_48 ",%51,%52,%53,%54"
#define NAMES_60 NAMES_56 ",%59,%60,%61,%62"
#define FOUR(c, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3])
#define ACC_12(c) ACC_8(c), FOUR(c, 8)
#define ACC_20(c) ACC_16(c), FOUR(c, 16)
#define ACC_28(c) ACC_24(c), FOUR(c, 24)
#define ACC_36(c) ACC_32(c), FOUR(c, 32)
#define ACC_44(c) ACC_40(c), FOUR(c, 40)
#define ACC_52(c) ACC_48(c), FOUR(c, 48)
#define ACC_60(c) ACC_56(c), FOUR(c, 56)
#define OF_WIDTH(use, n, count, ...) if constexpr (WIDTH == n) use(n, count, __VA_ARGS__)
#define OF_ANY_WIDTH(...)                                                                          \
    do {                                                                                           \
        OF_WIDTH(ONE, 16, 8, __VA_ARGS__);    OF_WIDTH(ONE, 24, 12, __VA_ARGS__);                  \
        OF_WIDTH(ONE, 32, 16, __VA_ARGS__);   OF_WIDTH(ONE, 40, 20, __VA_ARGS__);                  \
        OF_WIDTH(ONE, 48, 24, __VA_ARGS__);   OF_WIDTH(ONE, 56, 28, __VA_ARGS__);                  \
        OF_WIDTH(ONE, 64, 32, __VA_ARGS__);   OF_WIDTH(ONE, 72, 36, __VA_ARGS__);                  \
        OF_WIDTH(ONE, 80, 40, __VA_ARGS__);   OF_WIDTH(ONE, 88, 44, __VA_ARGS__);                  \
        OF_WIDTH(ONE, 96, 48, __VA_ARGS__);   OF_WIDTH(ONE, 104, 52, __VA_ARGS__);                 \
        OF_WIDTH(ONE, 112, 56, __VA_ARGS__);  OF_WIDTH(ONE, 120, 60, __VA_ARGS__);                 \
        OF_WIDTH(ONE, 128, 64, __VA_ARGS__);  OF_WIDTH(ONE, 144, 72, __VA_ARGS__);                 \
        OF_WIDTH(ONE, 160, 80, __VA_ARGS__);  OF_WIDTH(ONE, 176, 88, __VA_ARGS__);                 \
        OF_WIDTH(ONE, 192, 96, __VA_ARGS__);  OF_WIDTH(ONE, 208, 104, __VA_ARGS__);                \
        OF_WIDTH(ONE, 224, 112, __VA_ARGS__); OF_WIDTH(ONE, 240, 120, __VA_ARGS__);                \
        OF_WIDTH(ONE, 256, 128, __VA_ARGS__);                                                      \
    } while (0)

// d = a b, or with `adds` d + a b, for 64 rows, WIDTH columns and 32 bytes of k.
#define ONE(n, count, types, tail) WGMMA(n, count, "+f", types, tail)
template <instruction KIND, int FORM, int WIDTH>
DEVICE void wgmma_of_width(float *d, uint64_t a, uint64_t b, int adds) {
    if constexpr (KIND == instruction::BF16) {
        if constexpr (FORM == 0) OF_ANY_WIDTH("k16.f32.bf16.bf16", ", 1, 1, 0, 0");
        if constexpr (FORM == 1) OF_ANY_WIDTH("k16.f32.bf16.bf16", ", 1, 1, 1, 0");
        if constexpr (FORM == 2) OF_ANY_WIDTH("k16.f32.bf16.bf16", ", 1, 1, 0, 1");
        if constexpr (FORM == 3) OF_ANY_WIDTH("k16.f32.bf16.bf16", ", 1, 1, 1, 1");
    } else if constexpr (KIND == instruction::F16) {
        if constexpr (FORM == 0) OF_ANY_WIDTH("k16.f32.f16.f16", ", 1, 1, 0, 0");
        if constexpr (FORM == 1) OF_ANY_WIDTH("k16.f32.f16.f16", ", 1, 1, 1, 0");
        if constexpr (FORM == 2) OF_ANY_WIDTH("k16.f32.f16.f16", ", 1, 1, 0, 1");
        if constexpr (FORM == 3) OF_ANY_WIDTH("k16.f32.f16.f16", ", 1, 1, 1, 1");
    } else {
        OF_ANY_WIDTH("k8.f32.tf32.tf32", ", 1, 1");
    }
}
#undef ONE

// Does the same for TF32, with A in four registers. The lists leave room for three operands, so
// those come after the accumulators, whose count gives their numbers.
#define ONE(n, count, types)                                                                       \
    asm volatile("{.reg .pred adds; setp.ne.b32 adds, %2, 0;"                                      \
                 "wgmma.mma_async.sync.aligned.m64n" #n types " {" NAMES_##count "}, "             \
                 "{%1," AFTER_##count "}, %0, adds, 1, 1;}"                                        \
                 : "+l"(b), "+r"(a[0]), "+r"(adds), ACC_##count("+f")                              \
                 : "r"(a[1]), "r"(a[2]), "r"(a[3]))
#define AFTER_8 "%11,%12,%13"
#define AFTER_12 "%15,%16,%17"
#define AFTER_16 "%19,%20,%21"
#define AFTER_20 "%23,%24,%25"
#define AFTER_24 "%27,%28,%29"
#define AFTER_28 "%31,%32,%33"
#define AFTER_32 "%35,%36,%37"
#define AFTER_36 "%39,%40,%41"
#define AFTER_40 "%43,%44,%45"
#define AFTER_44 "%47,%48,%49"
#define AFTER_48 "%51,%52,%53"
#define AFTER_52 "%55,%56,%57"
#define AFTER_56 "%59,%60,%61"
#define AFTER_60 "%63,%64,%65"
#define AFTER_64 "%67,%68,%69"
#define AFTER_72 "%75,%76,%77"
#define AFTER_80 "%83,%84,%85"
#define AFTER_88 "%91,%92,%93"
#define AFTER_96 "%99,%100,%101"
#define AFTER_104 "%107,%108,%109"
#define AFTER_112 "%115,%116,%117"
#define AFTER_120 "%123,%124,%125"
#define AFTER_128 "%131,%132,%133"
template <int WIDTH> DEVICE void wgmma_of_width(float *d, uint32_t (&a)[4], uint64_t b, int adds) {
    OF_ANY_WIDTH("k8.f32.tf32.tf32");
}
#undef ONE
// clang-format on

// A warp group of consumers.
struct consumer : ring_position {
    uint32_t a, b; // where its operands are in the first stage
    int stages, stage_bytes;
    int cluster, first_producer;
    turns turn;
    int in_turn; // so many of a tile's last blocks wait for the group's turn

    DEVICE uint32_t stage() const { return index * stage_bytes; }
    DEVICE void release(uint32_t slot) const { ::release(slot, cluster, first_producer); }

    // The other group starts while this one's last products run.
    template <int ALL> DEVICE void finish(uint32_t last, float (&acc)[ALL]) const {
        turn.pass();
        wgmma_wait<0>();
        pin(acc);
        release(last);
    }
};

template <instruction KIND, int FORM, int WIDTH, int SLABS, int ALL>
DEVICE void multiply_from_memory(consumer &c, int blocks, float (&acc)[ALL]) {
    constexpr int A_STEP = FORM & 1 ? 16 * 128 : 32, B_STEP = FORM & 2 ? 16 * 128 : 32;
    uint32_t previous = 0;
    __builtin_assume(blocks > 0); // a path around the loop would make ptxas serialise the products
    ROLLED
    for (int block = 0; block < blocks; block++, c.advance(c.stages)) {
        const uint64_t a = descriptor(c.a + c.stage()), b = descriptor(c.b + c.stage());
        c.turn.take(block == max(blocks - c.in_turn, 0));
        c.await_full();
        wgmma_fence();
        UNROLL
        for (int i = 0; i < 4; i++)
            for (int slab = 0; slab < SLABS; slab++)
                wgmma_of_width<KIND, FORM, WIDTH>(acc + slab * (ALL / SLABS),
                                                  a + (slab * SLAB + i * A_STEP) / 16,
                                                  b + i * B_STEP / 16, block | i);
        wgmma_commit();
        wgmma_wait<1>();
        if (block)
            c.release(previous);
        previous = c.empty();
    }
    c.finish(previous, acc);
}

// wgmma cannot transpose TF32, so an MN-major A goes through registers: while one warp group reads,
// the other has the Tensor Cores. ptxas would serialise a group's own reads and products if they
// overlapped. A slab is two boxes of 32 steps by 32 lines.
//
// A lane needs lines g and g + 8 at steps t and t + 4. Lanes whose g is 4 or more take those steps
// in the other order, since they would else share banks with the rest.
template <int WIDTH, int SLABS, int ALL>
DEVICE void multiply_from_registers(consumer &c, int blocks, float (&acc)[ALL]) {
    const uint32_t lane = fresh_lane(), g = lane / 4, t = lane % 4, warp = threadIdx.x / 32 % 4,
                   step = t + (g & 4), piece = warp % 2 * 4 + g / 4;
    const uint32_t own = c.a + warp / 2 * (SLAB / 2) + step * 128 + (piece ^ step) * 16 + g % 4 * 4;
    uint32_t previous = 0;
    c.turn.take();
    __builtin_assume(blocks > 0);
    ROLLED
    for (int block = 0; block < blocks; block++, c.advance(c.stages)) {
        const uint64_t b = descriptor(c.b + c.stage());
        uint32_t read[16 * SLABS], x[4 * SLABS][4];
        c.await_full();
        UNROLL
        for (int i = 0; i < 16 * SLABS; i++)
            asm volatile("ld.shared.b32 %0, [%1];"
                         : "=r"(read[i])
                         : "r"(((own + c.stage()) ^ (i % 2 * 32) ^ (i / 2 % 2 * (4 * 128 + 64))) +
                               i / 4 % 4 * 1024 + i / 16 * SLAB)
                         : "memory");
        UNROLL
        for (int i = 0; i < 16 * SLABS; i++)
            x[i / 4][i % 4] = g & 4 ? read[i ^ 2] : read[i];
        UNROLL
        for (auto &fragment : x)
            pin(fragment);
        wgmma_fence();
        UNROLL
        for (int i = 0; i < 4; i++)
            for (int slab = 0; slab < SLABS; slab++)
                wgmma_of_width<WIDTH>(acc + slab * (ALL / SLABS), x[4 * slab + i], b + 2 * i,
                                      block | i);
        wgmma_commit();
        wgmma_wait<0>();
        previous = c.empty();
        if (block + 1 < blocks)
            c.release(previous);
    }
    c.finish(previous, acc);
}

// A kernel has WIDTHS widths, UNIT apart and up to WIDEST. For each it has the four forms of bf16,
// those of f16, and two of TF32.
template <int SLAB_COUNT, int WIDEST_WIDTH, int UNIT, int WIDTHS> struct main_loops {
    static constexpr int SLABS = SLAB_COUNT, WIDEST = WIDEST_WIDTH, FORMS = 10;

    static int number_of(int width, instruction kind, int form) {
        return (WIDEST - width) / UNIT * FORMS + 4 * static_cast<int>(kind) + form;
    }

    // Finds the loop by bisection. ptxas would make a switch a chain of comparisons, which takes up
    // to a microsecond.
    template <int FIRST = 0, int END = WIDTHS *FORMS>
    static DEVICE void run(int loop, consumer &c, int blocks, float (&acc)[SLABS * WIDEST / 2]) {
        if constexpr (END - FIRST > 1) {
            constexpr int MIDDLE = (FIRST + END) / 2;
            if (loop < MIDDLE)
                run<FIRST, MIDDLE>(loop, c, blocks, acc);
            else
                run<MIDDLE, END>(loop, c, blocks, acc);
        } else {
            constexpr auto KIND = static_cast<instruction>(FIRST % FORMS / 4);
            constexpr int WIDTH = WIDEST - FIRST / FORMS * UNIT, FORM = FIRST % FORMS % 4;
            if constexpr (KIND == instruction::TF32 && FORM)
                multiply_from_registers<WIDTH, SLABS>(c, blocks, acc);
            else
                multiply_from_memory<KIND, FORM, WIDTH, SLABS>(c, blocks, acc);
        }
    }
};
