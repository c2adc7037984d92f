// Attention on Hopper. Each block stays on its SM for many tiles of queries. One thread feeds it by
// TMA, and two or three warp groups own 64 queries each. A group starts the scores of one tile of
// keys and the values of the one before, and computes its softmax while they run. The groups issue
// their products in rotation, so that the Tensor Cores work for one while the others' softmax runs.
//
// Tiles are counted back from the last query, and from the last key that it sees. So a ragged tile
// has negative coordinates, where the TMA supplies zeros, and no key beyond those in use is read.
#include "backends/cuda/nn/attention/softmax.cuh"
#include "backends/cuda/nn/attention/wgmma.cuh"

namespace {

// Without a causal mask all tiles take equally long. With one, a block takes a head's longest and
// shortest tiles together. If all the keys fit in L2, it is better to deal out every head's tiles
// from the longest down, back and forth across the blocks, which also evens out a last round.
enum class tile_order { BY_HEAD, IN_PAIRS, LONGEST_FIRST };

struct operand_map {
    CUtensorMap map;
    int head_step, item_step; // 0 along an axis that broadcasts, and otherwise 1
};

struct hopper_plan {
    operand_map q, k, v;
    device_attention p;
    tile_order order;
    int tiles, jobs; // of queries in a head; and the tiles, or their pairs, in all heads
    divisor by_inner, by_heads, by_group;
    int *faults;
};

struct hopper_job {
    query_place first; // Its query is negative in a ragged tile.
    int in_use, end, key_tiles;
};

template <int ROWS, int KEYS, class Work>
DEVICE void for_each_job(const hopper_plan &plan, Work work) {
    const bool pairs = plan.order == tile_order::IN_PAIRS,
               sorted = plan.order == tile_order::LONGEST_FIRST;
    await_inputs();
    ROLLED
    for (int round = 0;; round++) {
        int outer = (round >> pairs) * gridDim.x +
                    (sorted && round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
        if (outer >= plan.jobs)
            return;
        const int inner = plan.by_inner.take(outer);
        int tile = sorted ? outer : inner;
        if (pairs && round % 2) {
            tile = plan.tiles - 1 - tile;
            if (tile == inner)
                continue;
        }
        hopper_job job = {{sorted ? inner : outer}};
        job.first.head = plan.by_heads.take(job.first.item);
        job.first.query = static_cast<int>(plan.p.queries) - ROWS * tile - ROWS;
        job.in_use = keys_in_use(plan.p, job.first.item, plan.faults);
        job.end = keys_seen(plan.p, job.in_use, job.first.query + ROWS - 1);
        job.key_tiles = max(1U, div_up(static_cast<uint32_t>(job.end), KEYS));
        work(job);
    }
}

// An operand lies in slabs of 64 columns, whose rows the TMA swizzles. Queries have one buffer, and
// keys and values two each. Every buffer has a barrier for when it is full, and one for when empty.
template <int WIDTH, int GROUPS, int KEYS> struct buffers {
    static constexpr int ROWS = 64 * GROUPS, SLABS = div_up(WIDTH, 64),
                         THREADS = 128 * (GROUPS + 1);
    static constexpr int Q_BYTES = SLABS * ROWS * 128, KEY_BYTES = SLABS * KEYS * 128;
    static constexpr int BARRIERS = Q_BYTES + 4 * KEY_BYTES, COUNT = 5,
                         BYTES = BARRIERS + 16 * COUNT;

    struct buffer {
        uint32_t data, full, parity;

        DEVICE void await_full() const { barrier_wait(full, parity); }
        DEVICE void release() const {
            if (threadIdx.x % 32 == 0)
                asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(full + 8) : "memory");
        }
        template <int LINES>
        DEVICE void fill(const operand_map &from, int item, int head, int line) const {
            barrier_wait(full + 8, parity ^ 1);
            barrier_expect(full, SLABS * LINES * 128);
            UNROLL
            for (int i = 0; i < SLABS; i++)
                load_box(data + i * LINES * 128, from.map,
                         {64 * i, line, head * from.head_step, item * from.item_step}, full, false);
        }
    };

    uint32_t base;

    // `use` counts the tiles that have passed through this block.
    DEVICE buffer queries(uint32_t use) const { return {base, base + BARRIERS + 64, use % 2}; }
    DEVICE buffer keys(uint32_t use) const { return pair(use % 2, use); }
    DEVICE buffer values(uint32_t use) const { return pair(2 + use % 2, use); }
    DEVICE buffer pair(uint32_t index, uint32_t use) const {
        return {base + Q_BYTES + index * KEY_BYTES, base + BARRIERS + 16 * index, use / 2 % 2};
    }
};

template <int WIDTH, int GROUPS, int KEYS>
DEVICE void produce(const hopper_plan &plan, buffers<WIDTH, GROUPS, KEYS> memory) {
    uint32_t jobs = 0, use = 0;
    for_each_job<64 * GROUPS, KEYS>(plan, [&](const hopper_job &job) {
        const int item = job.first.item;
        int key_head = job.first.head, key = job.end - KEYS;
        plan.by_group.take(key_head);
        memory.keys(use).template fill<KEYS>(plan.k, item, key_head, key);
        memory.queries(jobs++).template fill<64 * GROUPS>(plan.q, item, job.first.head,
                                                          job.first.query);
        ROLLED
        for (int left = job.key_tiles; left--; use++, key -= KEYS) {
            if (left)
                memory.keys(use + 1).template fill<KEYS>(plan.k, item, key_head, key - KEYS);
            memory.values(use).template fill<KEYS>(plan.v, item, key_head, key);
        }
    });
}

// Applies a mask that is the same for every query to the tile of keys from `first` on. Each lane
// reads one key in 32, and most tiles turn out to hide none.
template <int COUNT>
DEVICE void hide_masked(float (&scores)[COUNT], const char *mask, int64_t step, int first) {
    constexpr int WORDS = div_up(2 * COUNT, 32);
    uint32_t hidden[WORDS], any = 0;
    UNROLL
    for (int i = 0; i < WORDS; i++) {
        const int column = 32 * i + threadIdx.x % 32;
        hidden[i] = !mask[max(first + min(column, 2 * COUNT - 1), 0) * step];
    }
    UNROLL
    for (uint32_t &word : hidden)
        any |= word = __ballot_sync(~0U, word);
    if (!any)
        return;
    UNROLL
    for (int i = 0; i < COUNT; i++)
        if (hidden[i / 16] >> threadIdx.x % 4 * 2 & 1U << (i / 4 % 4 * 8 + i % 2))
            scores[i] = -INFINITY;
}

// A group waits at its own named barrier for the group before it.
DEVICE void await_rotation(int group) {
    asm volatile("bar.sync %0, 256;" ::"r"(group + 1) : "memory");
}
DEVICE void let_issue(int group) {
    asm volatile("bar.arrive %0, 256;" ::"r"(group + 1) : "memory");
}

template <class T, int WIDTH, int GROUPS, int KEYS>
DEVICE void consume(const hopper_plan &plan, buffers<WIDTH, GROUPS, KEYS> memory, int warp) {
    constexpr int ROWS = 64 * GROUPS;
    const device_attention &p = plan.p;
    const int group = warp / 4, next_group = group + 1 == GROUPS ? 0 : group + 1;
    uint32_t jobs = 0, use = 0;
    if (next_group == 0)
        let_issue(0);
    for_each_job<ROWS, KEYS>(plan, [&](const hopper_job &job) {
        const int query = job.first.query + 16 * warp + threadIdx.x % 32 / 4;
        const int seen[] = {keys_seen(p, job.in_use, max(query, 0)),
                            keys_seen(p, job.in_use, max(query + 8, 0))};
        const int seen_by_all = keys_seen(p, job.in_use, max(job.first.query + 64 * group, 0));
        const auto queries = memory.queries(jobs++);
        float scores[KEYS / 2], results[WIDTH / 2] = {};
        uint32_t weights[KEYS / 4];
        online_softmax<T> softmax;
        int key = job.end - KEYS;

        const auto start_scores = [&] {
            const uint64_t q = descriptor(queries.data + group * SLAB),
                           k = descriptor(memory.keys(use).data);
            wgmma_fence();
            UNROLL
            for (int i = 0; i < WIDTH / 16; i++)
                multiply_keys<T>(scores, q + i / 4 * ROWS * 8 + i % 4 * 2,
                                 k + i / 4 * KEYS * 8 + i % 4 * 2, i);
            wgmma_commit();
        };
        const auto weigh = [&] {
            pin(scores);
            memory.keys(use++).release();
            if (key <= 0)
                queries.release();
            if (key < 0 || key + KEYS > seen_by_all)
                hide_unseen(scores, key, seen);
            if (p.mask.data)
                hide_masked(scores, row_of(p.mask, job.first.item, job.first.head, 0),
                            p.mask.column, key);
            softmax.weigh(scores, p.scale, false);
        };
        const auto start_values = [&](auto values) {
            // The next slab of the values is KEYS rows on, where `descriptor` assumes 64.
            const uint64_t v = descriptor(values.data) + ((KEYS - 64) * 8 << 16);
            softmax.rescale(results);
            pin(results);
            pin(weights);
            values.await_full();
            wgmma_fence();
            UNROLL
            for (int i = 0; i < KEYS / 16; i++)
                multiply_values<T>(results, weights + 4 * i, v + i * 16 * 8);
            wgmma_commit();
        };
        const auto finish_values = [&](auto values) {
            wgmma_wait<0>();
            pin(results);
            pin(weights);
            values.release();
        };

        queries.await_full();
        memory.keys(use).await_full();
        start_scores();
        wgmma_wait<0>();
        weigh();
        pack_weights<T>(scores, weights);
        ROLLED
        while (key > 0) {
            key -= KEYS;
            const auto values = memory.values(use - 1);
            memory.keys(use).await_full();
            await_rotation(group);
            start_scores();
            start_values(values);
            let_issue(next_group);
            wgmma_wait<1>();
            weigh();
            pin(scores);
            finish_values(values);
            pack_weights<T>(scores, weights);
        }
        start_values(memory.values(use - 1));
        finish_values(memory.values(use - 1));

        uint32_t doubts = 0;
        UNROLL
        for (int half = 0; half < 2; half++)
            doubts |= store_row<T>(p, results, half, softmax.row_total(half),
                                   {job.first.item, job.first.head, query + 8 * half}, seen[half],
                                   query + 8 * half >= 0)
                      << half;
        ROLLED
        for (int row = query; __any_sync(~0U, doubts); row += 8, doubts /= 2)
            redo_doubtful(p, doubts % 2, {job.first.item, job.first.head, row},
                          keys_seen(p, job.in_use, max(row, 0)));
        __syncwarp();
    });
}

template <class T, int WIDTH, int GROUPS, int KEYS>
__global__ __launch_bounds__(128 * (GROUPS + 1),
                             1) void hopper_attention(const __grid_constant__ hopper_plan plan) {
    using layout = buffers<WIDTH, GROUPS, KEYS>;
    extern __shared__ __align__(1024) char shared[];
    const layout memory = {shared_address(shared)};
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    if (warp == 0 && elected()) {
        UNROLL
        for (int i = 0; i < layout::COUNT; i++) {
            barrier_init(memory.base + layout::BARRIERS + 16 * i, 1);
            barrier_init(memory.base + layout::BARRIERS + 16 * i + 8, 4 * GROUPS);
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    } else if (warp == 1 && elected()) {
        prefetch_map(plan.q.map);
        prefetch_map(plan.k.map);
        prefetch_map(plan.v.map);
    }
    __syncthreads();
    // The groups share the SM's 512 registers for each thread of a group.
    if (warp >= 4 * GROUPS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(GROUPS == 2 ? 24 : 32));
        if (warp % 4 == 0 && elected())
            produce(plan, memory);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(GROUPS == 2 ? 240 : 160));
        consume<T>(plan, memory, warp);
    }
}

struct hopper_shape {
    int width, rows, keys, threads, shared_bytes;
    const char *name;
    void (*kernel[2])(hopper_plan); // for bf16 and for f16
};

template <int WIDTH, int GROUPS, int KEYS> constexpr hopper_shape shape_of(const char *name) {
    using layout = buffers<WIDTH, GROUPS, KEYS>;
    static_assert(layout::BYTES <= 227 * 1024);
    return {WIDTH,
            layout::ROWS,
            KEYS,
            layout::THREADS,
            layout::BYTES,
            name,
            {hopper_attention<__nv_bfloat16, WIDTH, GROUPS, KEYS>,
             hopper_attention<__half, WIDTH, GROUPS, KEYS>}};
}

const hopper_shape SHAPES[] = {
    shape_of<64, 2, 128>("wgmma_128x128x64"),   shape_of<64, 3, 128>("wgmma_192x128x64"),
    shape_of<96, 2, 128>("wgmma_128x128x96"),   shape_of<128, 2, 128>("wgmma_128x128x128"),
    shape_of<128, 2, 176>("wgmma_128x176x128"), shape_of<192, 2, 96>("wgmma_128x96x192"),
    shape_of<256, 2, 80>("wgmma_128x80x256")};

// Estimates a shape's time. A tile of queries pays for its padding, and for about one tile of keys
// at its start and end. Under a causal mask the tiles' different lengths even out the last round.
double time_of(const session &s, const device_attention &p, const hopper_shape &shape) {
    // On an H200, a third warp group and a longer tile of keys save this much of a score's time.
    constexpr double THIRD_GROUP = 0.87, LONGER_TILE = 0.95;
    const int64_t tiles = div_up(p.queries, shape.rows) * p.heads * p.batch;
    const int diagonal = shape.rows + (shape.keys == shape.rows ? 0 : shape.keys);
    const int64_t keys = p.causal ? p.keys - (std::min(p.keys, p.queries) - diagonal) / 2
                                  : round_up(p.keys, shape.keys);
    const double rounds = p.causal ? std::max(1.0, static_cast<double>(tiles) / s.on->sm_count)
                                   : static_cast<double>(div_up(tiles, s.on->sm_count));
    return rounds * shape.rows * static_cast<double>(keys + shape.keys) *
           (shape.rows > 128   ? THIRD_GROUP
            : shape.keys > 128 ? LONGER_TILE
                               : 1);
}

// Takes the narrowest width that fits, and of its shapes the one that should finish first.
const hopper_shape &choose_shape(const session &s, const device_attention &p) {
    const hopper_shape *best = nullptr;
    for (const hopper_shape &shape : SHAPES)
        if (shape.width >= std::max(p.width, p.value_width) &&
            (!best || (shape.width == best->width && time_of(s, p, shape) < time_of(s, p, *best))))
            best = &shape;
    return *best;
}

// The stride of an axis that broadcasts only has to be valid.
mulacc_status map_operand(operand_map *to, const device_matrix &m, int64_t columns, int64_t lines,
                          int64_t heads, int64_t batch, int box_lines) {
    to->head_step = m.batch[0] != 0;
    to->item_step = m.batch[1] != 0;
    const int64_t sizes[] = {columns, lines, to->head_step ? heads : 1, to->item_step ? batch : 1},
                  strides[] = {m.row, m.batch[0], m.batch[1]};
    cuuint64_t size[4], stride[3];
    std::copy_n(sizes, 4, size);
    std::transform(strides, strides + 3, stride, [](int64_t given) { return given ? given : 16; });
    return encode_map(&to->map, CU_TENSOR_MAP_DATA_TYPE_UINT16, m.data, size, stride, 64,
                      box_lines);
}

} // namespace

const char *hopper_attention_name(const session &s, const device_attention &p) {
    return choose_shape(s, p).name;
}

mulacc_status run_hopper_attention(const session &s, const device_attention &p) {
    const hopper_shape &shape = choose_shape(s, p);
    const int64_t key_heads = p.heads / p.group, heads = p.heads * p.batch;
    hopper_plan plan = {};
    TRY(map_operand(&plan.q, p.q, p.width, p.queries, p.heads, p.batch, shape.rows));
    TRY(map_operand(&plan.k, p.k, p.width, p.keys, key_heads, p.batch, shape.keys));
    TRY(map_operand(&plan.v, p.v, p.value_width, p.keys, key_heads, p.batch, shape.keys));
    const double key_bytes = 2.0 * static_cast<double>(key_heads * p.batch) *
                             static_cast<double>(p.keys * (p.width + p.value_width));
    plan.p = p;
    plan.order = !p.causal                     ? tile_order::BY_HEAD
                 : key_bytes > L2_BUDGET_BYTES ? tile_order::IN_PAIRS
                                               : tile_order::LONGEST_FIRST;
    plan.tiles = static_cast<int>(div_up(p.queries, shape.rows));
    const int each = plan.order == tile_order::IN_PAIRS ? div_up(plan.tiles, 2) : plan.tiles;
    plan.jobs = static_cast<int>(each * heads);
    plan.by_inner = divisor(plan.order == tile_order::LONGEST_FIRST ? heads : each);
    plan.by_heads = divisor(p.heads);
    plan.by_group = divisor(p.group);
    plan.faults = s.on->faults;
    return launch(s, shape.kernel[p.q.type == MULACC_F16],
                  {std::min(plan.jobs, s.on->sm_count), shape.threads, shape.shared_bytes}, plan);
}
