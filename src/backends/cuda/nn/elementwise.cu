// The rows of base/elementwise.h, for any types and strides.
#include "backends/cuda/epilogue/activation.cuh"
#include "backends/cuda/nn/loops.cuh"

namespace {

// A thread issues the loads of all its elements before it uses one, which hides their latency.
constexpr int THREADS = 256, PER_THREAD = 4;

DEVICE float apply(const device_elementwise &e, float x, float y) {
    const float low = e.low, high = e.high;
    switch (e.function) {
        EACH_CLAMP_ACTIVATION(RETURN_SCALAR)
        EACH_UNARY(RETURN_SCALAR)
        EACH_BINARY(RETURN_SCALAR)
        EACH_GENERAL_ACTIVATION(CASE_OF_ROW)
        return general_activation(e.function, x);
    }
    __trap();
}

DEVICE float read(const device_elementwise &e, int slot, const offsets &at) {
    return e.data[slot] ? load_one<float>(e.data[slot], e.type[slot], at.of[slot]) : 0;
}

struct problem {
    device_elementwise e;
    loops positions;
};

__global__ void elementwise_kernel(const __grid_constant__ problem p) {
    const device_elementwise &e = p.e;
    await_inputs();
    const int64_t first = blockIdx.x * int64_t{PER_THREAD * THREADS} + threadIdx.x;
    offsets at[PER_THREAD];
    float x[PER_THREAD] = {}, y[PER_THREAD] = {};
    UNROLL
    for (int i = 0; i < PER_THREAD && first + i * THREADS < e.loops.count; i++) {
        at[i] = p.positions.at(static_cast<int>(first) + i * THREADS);
        x[i] = read(e, AT_X, at[i]);
        y[i] = read(e, AT_Y, at[i]);
    }
    UNROLL
    for (int i = 0; i < PER_THREAD && first + i * THREADS < e.loops.count; i++) {
        const float result[] = {apply(e, x[i], y[i])};
        store(e.data[AT_OUT] + at[i].of[AT_OUT], e.type[AT_OUT], 0, 1, result);
    }
}

} // namespace

mulacc_status run_elementwise(session &s, const device_elementwise &elementwise, mulacc_choice *) {
    switch (elementwise.function) {
        EACH_ELEMENTWISE(CASE_OF_ROW)
        break;
    default:
        return FAIL(MULACC_ERROR_UNSUPPORTED, "the cuda back end has no element-wise function %d",
                    elementwise.function);
    }
    const int64_t count = elementwise.loops.count;
    return launch(s, elementwise_kernel, {div_up(count, PER_THREAD * THREADS), THREADS},
                  problem{elementwise, loops(elementwise.loops)});
}
