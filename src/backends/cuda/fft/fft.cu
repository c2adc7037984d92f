// Breaks transforms and convolutions of any length and rank into trips through the device's memory.
//
// There are no tables, so nothing is kept between calls. Each call is walked twice: to add up its
// scratch, and then to enqueue its trips.
#include "backends/cuda/fft/fft.cuh"
#include "backends/cuda/fft/signal_guard.cuh"
#include "fft/device.h"

#include <functional>
#include <numeric>

namespace {

using axes = std::vector<line_axis>;

bool is_smooth(int64_t n) {
    for (const int prime : {2, 3, 5, 7, 11, 13})
        while (n % prime == 0)
            n /= prime;
    return n == 1;
}

// A pass costs about the same for each element whatever its radix, and powers of two a little less.
int fast_length(int64_t least) {
    int64_t best = 0;
    double lowest = INFINITY;
    for (const int64_t odd : {1, 3, 5, 9, 15, 25, 45, 75, 125, 225}) {
        int64_t n = odd;
        while (n < least)
            n *= 2;
        const double cost =
            static_cast<double>(n * (factors_of(n, MOST_RADIX).size() + 1)) * (odd == 1 ? 0.9 : 1);
        best = cost < lowest ? n : best;
        lowest = std::min(lowest, cost);
    }
    return static_cast<int>(best);
}

// An array of up to one more axis than a tensor has, with strides in bytes.
struct array {
    char *data;
    bool is_real;
    std::vector<int64_t> size, stride;

    port along(size_t axis) const {
        return {data, stride[axis], static_cast<int>(size[axis]), is_real, false, 0, nullptr, 0};
    }
};

class walk {
  public:
    walk(const session &in, mulacc_type type)
        : s(in), is_double(type == MULACC_F64 || type == MULACC_CF64), bytes(is_double ? 16 : 8) {}

    void transform(const device_fft &p);
    void convolve(const device_signal &p);
    void guard(const device_signal &p);

    char *scratch = nullptr;
    bool runs = false, fuses = false;
    int64_t peak = 0, most_trips = 0;
    mulacc_status status = MULACC_OK;

  private:
    // Until it runs, addresses only have to differ from the operands'.
    char *take(int64_t count) {
        char *memory = (runs ? scratch : reinterpret_cast<char *>(SCRATCH_ALIGNMENT)) + used;
        peak = std::max(peak, used + count * bytes);
        used += round_up(count * bytes, 16);
        return memory;
    }

    void go(const trip &t) {
        if (runs && !status)
            status = run_trip(s, t);
    }

    port dense(char *data, int count) const {
        return {data, bytes, count, false, false, 0, nullptr, 0};
    }
    port new_lines(int n, axes &batch);
    array new_array(const std::vector<int64_t> &size);
    array array_of(const mulacc_tensor &t) const;
    void smooth(port in, port out, axes batch, int n, bool inverse, double scale);
    void any(port in, port out, axes batch, int n, bool inverse, double scale);
    void convolve_lines(const array &a, const array &b, const array &out, size_t axis,
                        int64_t start, bool conjugates[2]);
    void spread(array from, const array &to, const std::vector<size_t> &which, bool conjugates);

    const session &s;
    const bool is_double;
    const int bytes;
    int64_t used = 0;
};

// Makes dense lines in scratch, and points the batch's output at them.
port walk::new_lines(int n, axes &batch) {
    int64_t count = n;
    for (line_axis &a : batch) {
        a.out = count * bytes;
        count *= a.size;
    }
    return dense(take(count), n);
}

array walk::new_array(const std::vector<int64_t> &size) {
    array x = {nullptr, false, size, size};
    int64_t count = 1;
    for (size_t i = size.size(); i--; count *= size[i])
        x.stride[i] = size[i] > 1 ? count * bytes : 0;
    x.data = take(count);
    return x;
}

array walk::array_of(const mulacc_tensor &t) const {
    array x = {static_cast<char *>(t.data), t.type == MULACC_F32 || t.type == MULACC_F64, {}, {}};
    for (int i = 0; i < t.rank; i++) {
        x.size.push_back(t.size[i]);
        x.stride.push_back(t.size[i] > 1 ? t.stride[i] * (x.is_real ? bytes / 2 : bytes) : 0);
    }
    return x;
}

// The lines along one axis, of which there are as many as `like` has.
axes batch_of(const array &like, size_t axis, const array &in, const array &out,
              const array *factor = nullptr) {
    axes batch;
    for (size_t i = 0; i < like.size.size(); i++)
        if (i != axis)
            batch.push_back({like.size[i], in.stride[i], out.stride[i],
                             factor ? factor->stride[i] : 0, 0, 0, 0});
    return batch;
}

// A trip takes the input as [radix][rest][done] and leaves it as [rest][radix][done]. So only the
// last can be in place, and the one before it writes to the output if that can hold it.
void walk::smooth(port in, port out, axes batch, int n, bool inverse, double scale) {
    in.conjugates ^= inverse;
    out.conjugates ^= inverse;
    const std::vector<int> radices =
        n <= longest_trip(s, is_double) ? std::vector<int>{n} : factors_of(n, 16384 / bytes);
    const int trips = static_cast<int>(radices.size());
    const bool holds =
        !out.is_real && out.count >= n && !out.first && (trips > 2 || out.data != in.data);
    most_trips = std::max<int64_t>(most_trips, trips);
    const int64_t mark = used;
    const axes final = batch;
    for (int i = 0, done = 1; i < trips; done *= radices[i++]) {
        const int radix = radices[i], rest = n / radix / done;
        for (size_t a = 0; a < batch.size(); a++)
            batch[a].out = final[a].out;
        port to = i + 1 == trips ? out
                  : holds && i + 2 == trips
                      ? port{out.data, out.stride, n, false, false, 0, nullptr, 0}
                      : new_lines(n, batch);
        trip t = {in,
                  to,
                  batch,
                  radix,
                  is_double,
                  i + 1 == trips ? scale : 1,
                  rest > 1 ? radix * rest : 0};
        t.in.step = rest * done;
        t.out.step = done;
        t.batch.push_back({done, 0, 0, 0, 1, 1, 0});
        t.batch.push_back({rest, 0, 0, 0, done, done * radix, 1});
        go(t);
        in = to;
        for (line_axis &a : batch)
            a.in = a.out;
    }
    used = mark;
}

// Any other length is a convolution with a chirp, by Bluestein's algorithm.
void walk::any(port in, port out, axes batch, int n, bool inverse, double scale) {
    if (is_smooth(n))
        return smooth(in, out, batch, n, inverse, scale);
    const int length = fast_length(2 * int64_t{n} - 1);
    const int64_t mark = used;
    char *chirp = take(n), *spectrum = take(length);
    if (runs && !status)
        status = fill_chirp(s, chirp, spectrum, n, length, inverse, is_double);
    smooth(dense(spectrum, length), dense(spectrum, length), {}, length, false, 1);
    in.factor = out.factor = chirp;
    in.factor_stride = out.factor_stride = bytes;
    if (length <= longest_trip(s, is_double)) {
        fuses = out.conjugates = true;
        go({in, out, batch, length, is_double, scale / length, 0, spectrum});
    } else {
        axes there = batch;
        port middle = new_lines(length, there);
        smooth(in, middle, there, length, false, 1);
        middle.factor = spectrum;
        middle.factor_stride = bytes;
        for (size_t a = 0; a < batch.size(); a++)
            batch[a].in = there[a].out;
        smooth(middle, out, batch, length, true, scale / length);
    }
    used = mark;
}

// Reals go through the complex kernel. The halved axis comes first from them, and last to them.
void walk::transform(const device_fft &p) {
    array from = array_of(p.in);
    const array out = array_of(p.out);
    std::vector<size_t> order;
    for (int axis = p.in.rank - 1; axis >= 0; axis--)
        if (p.params.kind[axis] && axis != p.halved)
            order.push_back(axis);
    if (p.halved >= 0)
        order.insert(from.is_real ? order.begin() : order.end(), p.halved);
    const array between = out.is_real && order.size() > 1 ? new_array(from.size) : out;
    for (const size_t axis : order) {
        const bool is_last = axis == order.back();
        const array &to = is_last ? out : between;
        const int n = static_cast<int>(std::max(from.size[axis], to.size[axis]));
        port in = from.along(axis);
        in.count = n;
        in.mirror = to.is_real ? n : 0;
        any(in, to.along(axis), batch_of(to, axis, from, to), n,
            p.params.kind[axis] == MULACC_FFT_INVERSE, is_last ? p.params.scale : 1);
        from = to;
    }
}

// Transforms `from` along these axes, padded to the sizes of `to`.
void walk::spread(array from, const array &to, const std::vector<size_t> &which, bool conjugates) {
    for (const size_t axis : which) {
        port in = from.along(axis);
        in.conjugates = conjugates && axis == which.front();
        smooth(in, to.along(axis), batch_of(from, axis, from, to), static_cast<int>(to.size[axis]),
               false, 1);
        from.size[axis] = to.size[axis];
        from = {to.data, false, from.size, to.stride};
    }
}

// One trip, in overlapping blocks if a whole line is too long. `b` is the shorter.
void walk::convolve_lines(const array &a, const array &b, const array &out, size_t axis,
                          int64_t start, bool conjugates[2]) {
    const int64_t taps = b.size[axis],
                  whole = std::max(a.size[axis] + taps - 1 - start, start + out.size[axis]);
    int block = 32768 / bytes;
    while (block < 4 * taps && 2 * block <= longest_trip(s, is_double))
        block *= 2;
    const bool overlaps = std::max(whole, a.size[axis]) > block;
    const int length =
        overlaps ? block : std::min(block, fast_length(std::max(whole, a.size[axis])));
    const int skip = overlaps ? static_cast<int>(taps) - 1 : 0, hop = length - skip;
    axes filters = batch_of(b, axis, b, b);
    port in = b.along(axis), spectrum = new_lines(length, filters);
    in.conjugates = conjugates[1];
    smooth(in, spectrum, filters, length, false, 1);

    trip t = {a.along(axis),
              out.along(axis),
              batch_of(out, axis, a, out),
              length,
              is_double,
              1.0 / length,
              0,
              spectrum.data,
              skip};
    for (size_t i = 0; i < filters.size(); i++)
        t.batch[i].factor = filters[i].size > 1 ? filters[i].out : 0;
    t.in.conjugates = conjugates[0];
    t.out.conjugates = true;
    t.in.first = overlaps ? static_cast<int>(start) - skip : 0;
    t.out.first = overlaps ? -skip : -static_cast<int>(start);
    t.batch.push_back({overlaps ? div_up(out.size[axis], hop) : 1, 0, 0, 0, hop, hop, 0});
    fuses = true;
    go(t);
}

void walk::convolve(const device_signal &p) {
    array a = array_of(p.a), b = array_of(p.b), out = array_of(p.out);
    std::vector<int64_t> start(p.start, p.start + p.out.rank);
    std::vector<size_t> which;
    for (int axis = p.out.rank - 1; axis >= 0; axis--)
        if (p.convolved >> axis & 1)
            which.push_back(axis);
    if (which.empty()) { // a product of elements, as a convolution along an axis of size 1
        which = {start.size()};
        start.push_back(0);
        for (array *x : {&a, &b, &out}) {
            x->size.push_back(1);
            x->stride.push_back(0);
        }
    }
    bool conjugates[] = {false, p.conjugates_b};
    if (a.size[which[0]] < b.size[which[0]]) {
        std::swap(a, b);
        std::swap(conjugates[0], conjugates[1]);
    }
    if (which.size() == 1 && 4 * b.size[which[0]] <= longest_trip(s, is_double))
        return convolve_lines(a, b, out, which[0], start[which[0]], conjugates);

    std::vector<int64_t> a_size = out.size, b_size = b.size;
    double points = 1;
    for (const size_t axis : which)
        points *= static_cast<double>(a_size[axis] = b_size[axis] =
                                          fast_length(a.size[axis] + b.size[axis] - 1));
    for (size_t axis = 0; axis < a.size.size(); axis++)
        a.size[axis] = p.convolved >> axis & 1 ? a.size[axis] : out.size[axis];
    array product = new_array(a_size);
    const array spectra = new_array(b_size);
    spread(a, product, which, conjugates[0]);
    spread(b, spectra, which, conjugates[1]);
    for (const size_t axis : which) {
        const bool is_last = axis == which.back();
        port in = product.along(axis), to = is_last ? out.along(axis) : in;
        in.factor = axis == which.front() ? spectra.data : nullptr;
        in.factor_stride = spectra.stride[axis];
        to.first = is_last ? -static_cast<int>(start[axis]) : 0;
        smooth(in, to, batch_of(product, axis, product, is_last ? out : product, &spectra),
               in.count, true, is_last ? 1 / points : 1);
        product.data += start[axis] * product.stride[axis];
        product.size[axis] = out.size[axis];
    }
}

void walk::guard(const device_signal &p) {
    char *const memory = take(div_up(signal_guard::SCRATCH_BYTES, bytes));
    if (runs && !status)
        status = signal_guard::run(s, p, memory);
}

double elements_of(const mulacc_tensor &t) {
    return std::accumulate(t.size, t.size + t.rank, 1.0, std::multiplies<double>());
}

// `elements` bounds the lines of any trip, and `longest` the axes, which padding may make four
// times as long.
template <class Work>
mulacc_status run_twice(const device_call *call, mulacc_type type, double elements, int64_t longest,
                        bool runs, mulacc_choice *choice, Work work) {
    session s(call);
    TRY(s.begin());
    if (elements >= 1U << 31 || longest > 1 << 28)
        return FAIL(
            MULACC_ERROR_UNSUPPORTED,
            "on a GPU, a transform must have under 2^31 elements, and at most 2^28 along an axis");
    walk dry(s, type), real(s, type);
    work(dry);
    *choice = {sizeof *choice, 1, dry.peak ? static_cast<uint64_t>(dry.peak + 15) : 0,
               "shared_radix_16",
               dry.most_trips > 1 ? "split"
               : dry.fuses        ? "fused"
                                  : "one trip"};
    if (!runs)
        return MULACC_OK;
    if (dry.peak)
        TRY(s.borrow(dry.peak, &real.scratch, 16));
    real.runs = true;
    work(real);
    return real.status;
}

} // namespace

mulacc_status run_fft(const device_call *call, const device_fft *p, bool runs,
                      mulacc_choice *choice) {
    int64_t longest = 0;
    for (int axis = 0; axis < p->in.rank; axis++)
        longest = p->params.kind[axis] ? std::max({longest, p->in.size[axis], p->out.size[axis]})
                                       : longest;
    return run_twice(call, p->in.type, std::max(elements_of(p->in), elements_of(p->out)), longest,
                     runs, choice, [&](walk &w) { w.transform(*p); });
}

mulacc_status run_signal(const device_call *call, const device_signal *p, bool runs,
                         mulacc_choice *choice) {
    mulacc_tensor full = p->out;
    int64_t longest = 0;
    for (int axis = 0; axis < full.rank; axis++)
        if (p->convolved >> axis & 1)
            longest = std::max(longest, full.size[axis] = p->a.size[axis] + p->b.size[axis]);
    const mulacc_status status =
        run_twice(call, full.type, elements_of(full), longest, runs, choice, [&](walk &w) {
            w.convolve(*p);
            if (p->is_guarded)
                w.guard(*p);
        });
    choice->method = "fft";
    return status;
}
