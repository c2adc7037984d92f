// Gives the planner of fft/passes/ this GPU's limits and kernels.
#include "backends/cuda/fft/problem.cuh"
#include "backends/cuda/fft/signal_guard.cuh"

namespace {

// A split transform's passes read columns 128 bytes at a time, so a block holds 8 or 16 lines.
// Lines of this many bytes let most of those fit in shared memory. It is an estimate.
constexpr int SPLIT_PASS_BYTES = 16 * 1024;

// These two were fitted on an H200: where two passes over columns start to beat one, and what the
// kernels for powers of two take for each element of a convolution, against the others.
constexpr int LONGEST_IN_COLUMNS = 2048;
constexpr double POWER_OF_TWO_COST = 0.8;

session &session_of(void *user) { return *static_cast<session *>(user); }

fft_engine engine_of(session &s, mulacc_type type) {
    const bool is_double = type == MULACC_F64 || type == MULACC_CF64;
    fft_engine e = {};
    e.kernel = "shared_radix_16";
    e.most_elements = INT32_MAX; // The kernels count lines and indices in 32 bits.
    e.longest_axis = 1 << 28;
    e.longest_pass = longest_pass(s, is_double);
    e.longest_split_pass = SPLIT_PASS_BYTES / complex_bytes(is_double);
    e.shortest_block = BLOCK_BYTES / complex_bytes(is_double);
    e.longest_in_columns = LONGEST_IN_COLUMNS;
    e.shortest_strand = fft::SHORTEST_TEAM_LINE;
    e.power_of_two_cost = POWER_OF_TWO_COST;
    e.largest_radix = LARGEST_RADIX;
    e.longest_rough_pass = longest_rough_pass(s, is_double);
    e.largest_prime_sum = LARGEST_PRIME_SUM;
    e.chirp_gap = chirp_gap(is_double);
    e.lines_to_fill = s.on->sm_count / 2;
    e.guard_bytes = signal_guard::SCRATCH_BYTES;
    e.user = &s;
    e.borrow = [](void *user, int64_t bytes, int alignment, char **scratch) {
        return session_of(user).borrow(bytes, scratch, alignment);
    };
    e.run_pass = [](void *user, const global_pass *pass) {
        return run_global_pass(session_of(user), *pass);
    };
    e.fill_chirp = [](void *user, const chirp *c) { return fill_chirp(session_of(user), *c); };
    e.overlap_add = [](void *user, const overlap_add *frames) {
        return run_overlap_add(session_of(user), *frames);
    };
    e.guard = [](void *user, const device_signal *signal, char *scratch) {
        return signal_guard::run(session_of(user), *signal, scratch);
    };
    return e;
}

} // namespace

mulacc_status run_fft(session &s, const device_fft &p, mulacc_choice *choice) {
    const fft_engine engine = engine_of(s, p.in.type);
    return mla_fft_by_passes(&s.call, &engine, &p, choice);
}

mulacc_status run_signal(session &s, const device_signal &p, mulacc_choice *choice) {
    const fft_engine engine = engine_of(s, p.out.type);
    return mla_signal_by_passes(&s.call, &engine, &p, choice);
}
