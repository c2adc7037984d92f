// Groups so short that their teams hold them in registers. A thread then runs a third of the
// instructions that a tile takes to set up, and that is most of a small problem's time.
#pragma once

#include "backends/cuda/nn/tile.cuh"

template <int COUNT> DEVICE void round_to(mulacc_type type, float (&x)[COUNT]) {
    const auto as = [&](auto element) {
        using T = decltype(element);
        UNROLL
        for (int i = 0; i < COUNT; i += 2) {
            const uint32_t pair = pack_pair<T>(x[i], x[i + 1]);
            x[i + 1] = half_of<T>(pair, 1);
            x[i] = half_of<T>(pair, 0);
        }
    };
    if (type == MULACC_BF16)
        as(__nv_bfloat16{});
    else if (type == MULACC_F16)
        as(__half{});
}

// It offers an Operator what `tile` does. The problem is plain.
template <mulacc_type TYPE, int PACK> struct strip : member<TYPE> {
    using member<TYPE>::plan, member<TYPE>::rank, member<TYPE>::type_of, member<TYPE>::step;
    static constexpr int PACKS = strip_packs_for(PACK), part = 0;

    // A thread skips the units that it lacks, and masks the packs within one.
    static constexpr int UNIT_PACKS = PACK == 1 ? 4 : 1, UNIT = UNIT_PACKS * PACK,
                         UNITS = PACKS / UNIT_PACKS;

    int present;               // of this thread's packs
    char *first[DEVICE_SLOTS]; // where the first of them lies
    float x[UNITS][UNIT];

    DEVICE explicit strip(const tile_plan &given) : member<TYPE>(given) {
        const uint32_t group = blockIdx.x * plan.tile_groups + this->team;
        const bool has_group = group < static_cast<uint32_t>(plan.run);
        const offsets origin = plan.groups.at(has_group ? static_cast<int>(group) : 0);
        present = has_group ? ((plan.length - rank - 1) >> plan.size_shift) + 1 : 0;
        UNROLL
        for (int slot = 0; slot < DEVICE_SLOTS; slot++)
            first[slot] = plan.g.data[slot] + origin.of[slot] + int64_t{rank} * step(slot);
    }

    // Returns where this thread's packs lie, from its number `skipped` on.
    DEVICE auto packs_of(int slot, int skipped) const {
        return [this, slot, skipped](int i) {
            return first[slot] + int64_t{(skipped + i) << plan.size_shift} * step(slot);
        };
    }

    template <bool IS_NORM> DEVICE void load() {
        const auto fetch = [&](int slot) {
            return fetched<PACK, PACKS * PACK>(type_of(slot), false, present, packs_of(slot, 0));
        };
        const bool adds = IS_NORM && plan.filling == BY_ADDING;
        // The weights of a model's layer have left the caches since the last token.
        UNROLL
        for (const int slot : {AT_WEIGHT, AT_BIAS})
            if (IS_NORM && plan.is_small && plan.g.data[slot] && present)
                asm volatile("prefetch.global.L1 [%0];" ::"l"(first[slot]));
        if (!adds) {
            const auto own = fetch(AT_X);
            UNROLL
            for (int i = 0; i < UNITS; i++)
                own.unpack(x[i], i * UNIT);
            return;
        }
        const auto addend = fetch(AT_ADDEND), residual = fetch(AT_RESIDUAL);
        each_unit([&](float(&own)[UNIT], int first_pack) {
            float y[UNIT];
            addend.unpack(own, first_pack * PACK);
            residual.unpack(y, first_pack * PACK);
            UNROLL
            for (int i = 0; i < UNIT; i++)
                own[i] += y[i];
            store(AT_X, own, first_pack);
            round_to(TYPE, own);
        });
    }

    // Returns how many packs a unit that is not skipped has, or more.
    DEVICE int present_from(int first_pack) const { return PACK == 1 ? present - first_pack : 1; }

    DEVICE void store(int slot, const float (&v)[UNIT], int first_pack) const {
        store_packs<PACK>(v, type_of(slot), present_from(first_pack), packs_of(slot, first_pack));
    }

    template <class Work> DEVICE void each_unit(Work work) {
        UNROLL
        for (int i = 0; i < UNITS; i++) {
            if (i * UNIT_PACKS >= present)
                break;
            work(x[i], i * UNIT_PACKS);
        }
    }

    template <int = 0, class Work> DEVICE void pass(Work work) {
        each_unit([&](float(&own)[UNIT], int first_pack) {
            UNROLL
            for (int i = 0; i < UNIT_PACKS; i++) {
                float pack[PACK];
                memcpy(pack, own + i * PACK, sizeof pack);
                if (!i || i < present_from(first_pack))
                    work(pack, 0);
            }
        });
    }

    template <int = 0, class Work> DEVICE void map(Work work) {
        each_unit([&](float(&own)[UNIT], int first_pack) {
            work(own, [&](int slot, auto &y) {
                load_packs<PACK>(y, type_of(slot), false, present_from(first_pack),
                                 packs_of(slot, first_pack));
            });
            store(AT_OUT, own, first_pack);
        });
    }
};

template <class Operator, mulacc_type TYPE, int PACK>
__global__
__launch_bounds__(LARGEST_BLOCK) void strip_kernel(const __grid_constant__ tile_plan plan) {
    strip<TYPE, PACK> t(plan);
    await_inputs();
    t.template load<Operator::IS_NORM>();
    Operator::apply(t, Operator::measure(t));
}

template <class Operator> auto kernel_for(const tile_plan &plan) {
    const auto of_type = [&](auto TYPE, auto WIDEST) {
        if constexpr (TYPE.value != 0)
            if (plan.in_registers)
                return plan.pack > 1 ? strip_kernel<Operator, TYPE.value, WIDEST.value>
                                     : strip_kernel<Operator, TYPE.value, 1>;
        return plan.pack > 1 ? tile_kernel<Operator, TYPE.value, WIDEST.value>
                             : tile_kernel<Operator, TYPE.value, 1>;
    };
    return plan.type == MULACC_BF16  ? of_type(constant<MULACC_BF16>{}, constant<8>{})
           : plan.type == MULACC_F16 ? of_type(constant<MULACC_F16>{}, constant<8>{})
           : plan.type == MULACC_F32 ? of_type(constant<MULACC_F32>{}, constant<4>{})
                                     : of_type(constant<0>{}, constant<4>{});
}
