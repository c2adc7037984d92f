// Finds each operand's element at a position of nested loops.
#pragma once

#include "backends/cuda/runtime/values.cuh"
#include "nn/device.h"

struct offsets {
    int64_t of[DEVICE_SLOTS];
};

struct loops {
    device_loops given;
    divisor size[MULACC_MAX_RANK];

    explicit loops(const device_loops &l) : given(l) {
        for (int i = 0; i < l.rank; i++)
            size[i] = divisor(l.size[i]);
    }

    DEVICE offsets at(int number, offsets from = {}) const {
        ROLLED
        for (int i = 0; i < given.rank; i++) {
            const int digit = size[i].take(number);
            UNROLL
            for (int slot = 0; slot < DEVICE_SLOTS; slot++)
                from.of[slot] += digit * given.stride[i][slot];
        }
        return from;
    }
};
