// Lists an epilogue's steps, and applies it to products that were split along k.
#include "backends/cuda/epilogue/gated.cuh"
#include "backends/cuda/gemm/gemm.cuh"

namespace {

struct listing {
    epilogue e;

    step &add(const device_matrix &from, decltype(step::into_x) into_x = step::SET) {
        return e.list[e.steps++] = {from, into_x, step::NOTHING, false, 0, 1};
    }

    void then(decltype(step::then) what, double coefficient = 1) {
        step &s = e.steps && !e.list[e.steps - 1].then ? e.list[e.steps - 1] : add({});
        s.then = what;
        s.coefficient = coefficient;
    }

    void zero(const device_operand &o, decltype(step::into_x) into_x = step::SET) {
        add(o.zero, into_x).zero_of =
            is_code(o.codes.type) ? static_cast<uint8_t>(o.codes.type) : 0;
    }

    void term(const device_operand &o, double coefficient) {
        if (!o.codes.data)
            return;
        add(o.codes);
        if (o.zero.data)
            zero(o, step::SUBTRACT);
        if (o.scale.data)
            add(o.scale, step::MULTIPLY).is_scale = true;
        then(step::ADD_X, coefficient);
    }

    // sum (a - za)(b - zb) = sum a b - zb sum a - za sum b + k za zb
    void zero_points(const device_product &p, const device_matrix line_sums[2]) {
        for (int i = 0; i < 2; i++)
            if (line_sums[i].data) {
                zero(i ? p.a : p.b);
                add(line_sums[i], step::MULTIPLY);
                then(step::ADD_X, -1);
            }
        if (line_sums[0].data && line_sums[1].data) {
            add(p.a.zero);
            add(p.b.zero, step::MULTIPLY);
            then(step::ADD_X, static_cast<double>(p.k));
        }
    }

    void operand_scales(const device_product &p) {
        if (p.a.scale.data)
            add(p.a.scale).is_scale = true;
        if (p.b.scale.data)
            add(p.b.scale, p.a.scale.data ? step::MULTIPLY : step::SET).is_scale = true;
        if (p.a.scale.data || p.b.scale.data)
            then(step::TIMES_X);
    }

    void quantise(const device_operand &out) {
        if (out.scale.data) {
            add(out.scale).is_scale = true;
            then(step::OVER_X);
        }
        then(step::ROUND);
        if (out.zero.data) {
            zero(out);
            then(step::ADD_X);
        }
    }
};

template <class V>
__global__ void split_k_kernel(const __grid_constant__ epilogue e, const V *parts, int count,
                               int64_t pitch) {
    await_inputs();
    const int64_t total = e.m * pitch;
    for (int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x; i < total;
         i += gridDim.x * int64_t{blockDim.x}) {
        if (i % pitch >= e.n)
            continue;
        const auto sum_at = [&](int64_t index) {
            V sum = parts[index];
#pragma unroll 8
            for (int part = 1; part < count; part++)
                sum += parts[index + part * total];
            return sum;
        };
        const place at = {i / pitch, i % pitch, {0, 0}};
        V sum[] = {sum_at(i)};
        if (e.gated)
            apply_gated<V, 1>(e, at, {{sum[0]}, {sum_at(i + e.n)}});
        else
            apply_epilogue(e, at, sum);
    }
}

} // namespace

epilogue epilogue_of(const device_product &p, const device_matrix line_sums[2], int *faults) {
    listing l = {{p.m, p.n, p.m, {}, p.out.codes, faults, p.activation, p.low, p.high, 0, 0, {}}};
    l.e.gated = p.gated;
    l.e.n = p.gated ? p.n / 2 : p.n;
    if (line_sums)
        l.zero_points(p, line_sums);
    l.e.integer_steps = l.e.steps;
    if (p.accumulator == MULACC_S32)
        l.operand_scales(p);
    if (p.alpha != 1)
        l.then(step::TIMES_COEFFICIENT, p.alpha);
    l.term(p.c, p.beta);
    l.term(p.bias, 1);
    l.e.sum_steps = l.e.steps;
    if (p.activation)
        l.then(step::ACTIVATE);
    l.term(p.addend, 1);
    if (is_byte(p.out.codes.type))
        l.quantise(p.out);
    if (p.out.codes.type == MULACC_S32)
        l.e.integer_steps = l.e.steps;
    return l.e;
}

mulacc_status reduce_split_k(const session &s, const epilogue &e, const device_matrix &parts,
                             int count) {
    const int64_t pitch = parts.row / parts.column;
    const shape grid = {div_up(e.m * pitch, 256), 256};
    if (parts.type == MULACC_F64)
        return launch(s, split_k_kernel<double>, grid, e,
                      reinterpret_cast<const double *>(parts.data), count, pitch);
    if (parts.type == MULACC_S32)
        return launch(s, split_k_kernel<uint32_t>, grid, e,
                      reinterpret_cast<const uint32_t *>(parts.data), count, pitch);
    return launch(s, split_k_kernel<float>, grid, e, reinterpret_cast<const float *>(parts.data),
                  count, pitch);
}
