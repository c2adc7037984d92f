// Lists, times and estimates the shaped pipeline's tilings, for tilings.py. It is linked with the
// plug-in's objects, since the library has no way to ask for a tiling.
#include "backends/cuda/gemm/operands.cuh"
#include "backends/cuda/gemm/shaped_costs.cuh"
#include "backends/cuda/gemm/shaped_tilings.cuh"

#include <cstdarg>
#include <cstdio>

#define EXPORTED extern "C" __attribute__((visibility("default")))

// `a` and `b` have a row for each line. The output is dense, and any bias has its type.
struct request {
    struct {
        char *data;
        int64_t row, column, item;
    } a, b;
    char *out, *bias, *workspace;
    const float *expected;
    int64_t m, n, k, items, type, out_type, room;
};

namespace {

void print_message(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)std::vfprintf(stderr, format, arguments);
    va_end(arguments);
}

struct product {
    instruction kind;
    operands f;
    epilogue e;
    shaped_workload w;

    product(const session &s, const request &r) {
        const auto type = static_cast<mulacc_type>(r.type),
                   out_type = static_cast<mulacc_type>(r.out_type);
        const auto lines = [&](auto m, int64_t count) {
            return operand_of({m.data, m.row, m.column, {m.item}, type}, count, r.k);
        };
        const int bytes = bytes_of(out_type);
        device_product p = {};
        p.m = r.m, p.n = r.n, p.alpha = 1;
        p.out.codes = {r.out, r.n * bytes, bytes, {r.m * r.n * bytes}, out_type};
        p.bias.codes = {r.bias, 0, bytes, {}, out_type};
        kind = type == MULACC_BF16  ? instruction::BF16
               : type == MULACC_F16 ? instruction::F16
                                    : instruction::TF32;
        f = {lines(r.a, r.m), lines(r.b, r.n), r.k, 0, {static_cast<int>(r.items), 1}};
        e = epilogue_of(p, nullptr, s.on->faults);
        w = shaped_workload_of(s, f, kind, e, static_cast<double>(r.room));
    }
};

__global__ void clock_kernel(uint64_t *nanoseconds) {
    await_inputs();
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*nanoseconds));
}

// Notes whether any output is wrong, and then spoils them all.
__global__ void check_kernel(const __grid_constant__ request r, uint64_t *wrong) {
    const auto type = static_cast<mulacc_type>(r.out_type);
    await_inputs();
    for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < r.items * r.m * r.n;
         i += gridDim.x * blockDim.x) {
        const float got = load_one<float>(r.out, type, i * bytes_of(type)), spoilt[] = {NAN};
        if (!(fabsf(got - r.expected[i]) <= (fabsf(r.expected[i]) + sqrtf(r.k)) / 128))
            *wrong = 1;
        store(r.out + i * bytes_of(type), type, 0, 1, spoilt);
    }
}

template <class Work> mulacc_status in_session(void *stream, Work work) {
    mla_connect(MULACC_VERSION_STRING, print_message);
    const device_call call = {"cuda", 0, 0, true, stream, nullptr, 0};
    session s(&call);
    TRY(s.begin());
    return work(s);
}

} // namespace

EXPORTED mulacc_status describe(const request *r, shaped_workload *w) {
    return in_session(nullptr, [&](const session &s) {
        *w = product(s, *r).w;
        return MULACC_OK;
    });
}

// Returns how many there are, and lists up to `most`.
EXPORTED int64_t list_tilings(const shaped_workload *w, shaped_tiling *tilings, int64_t most) {
    int64_t count = 0;
    const auto list = [&](const shaped_tiling &t) {
        if (count++ < most)
            tilings[count - 1] = t;
    };
    for_each_tile(*w, [&](const shaped_tiling &tile) {
        for_each_cluster(*w, tile, [&](const shaped_tiling &t) { for_each_split(*w, t, list); });
    });
    return count;
}

// Without `costs`, it takes the library's.
EXPORTED void estimate(const shaped_costs *costs, const shaped_workload *workloads,
                       const int64_t *which, const shaped_tiling *tilings, int64_t count,
                       double *cycles) {
    for (int64_t i = 0; i < count; i++)
        cycles[i] = cycles_of(costs ? *costs : shaped_costs{}, workloads[which[i]], tilings[i]);
}

// Runs each tiling once to warm up and so many times more, and checks it. For each, `results` on
// the GPU gets whether it was wrong, and the clock before and after. It is one graph, as the
// benchmarks' calls are.
EXPORTED mulacc_status time_tilings(const request *r, const shaped_tiling *tilings, int64_t count,
                                    int64_t repeats, void *stream, uint64_t (*results)[3]) {
    return in_session(stream, [&](const session &s) -> mulacc_status {
        const product p(s, *r);
        cudaGraph_t graph;
        cudaGraphExec_t ready;
        TRY(cudaStreamBeginCapture(s.stream(), cudaStreamCaptureModeRelaxed));
        for (int64_t i = 0; i < count; i++) {
            for (int64_t run = 0; run <= repeats; run++) {
                TRY(run_shaped(s, p.f, p.kind, p.w, tilings[i], r->workspace, p.e));
                if (run == 0)
                    TRY(launch(s, clock_kernel, {1, 1}, &results[i][1]));
            }
            TRY(launch(s, clock_kernel, {1, 1}, &results[i][2]));
            TRY(launch(s, check_kernel, {s.most_useful_blocks(), 256}, *r, &results[i][0]));
        }
        TRY(cudaStreamEndCapture(s.stream(), &graph));
        TRY(cudaGraphInstantiate(&ready, graph));
        TRY(cudaGraphLaunch(ready, s.stream()));
        TRY(cudaGraphExecDestroy(ready));
        return status_of(cudaGraphDestroy(graph));
    });
}
