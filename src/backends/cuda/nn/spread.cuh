// Gives each thread several positions of nested loops, evenly spaced along one axis. It then finds
// only the first by dividing, and neighbouring threads still have neighbouring positions.
#pragma once

#include "backends/cuda/nn/loops.cuh"

struct spread {
    loops firsts;       // of the threads
    offsets apart = {}; // from one of a thread's positions to the next
    uint32_t threads;

    // Along the axis, thread i has the positions i, i + width and so on. The first `full` threads
    // have `each`, and the rest one fewer.
    divisor inner, width;
    int each = 1, full = 0;

    // A single axis is better cut into pieces, which keeps a block's positions together in memory.
    static constexpr int PIECE_THREADS = 128;
    int line = 0; // its size, if that is done

    // The loops are over packs. `may_take(axis)` says whether a thread may go along an axis.
    template <class MayTake>
    spread(const session &s, device_loops l, int pack, int most, MayTake may_take) {
        // So many adjacent threads cover a cache line, and so many threads are better than fewer.
        const int64_t adjacent = pack == 1 ? 32 : 8, useful = int64_t{256} * s.on->sm_count;
        most = static_cast<int>(std::min<int64_t>(most, div_up(int64_t{l.count}, useful)));
        if (l.rank == 1 && may_take(0)) {
            line = l.count;
            each = most;
            threads =
                static_cast<uint32_t>(div_up(int64_t{line}, each * PIECE_THREADS)) * PIECE_THREADS;
            for (int slot = 0; slot < DEVICE_SLOTS; slot++)
                apart.of[slot] = l.stride[0][slot] * PIECE_THREADS;
            firsts = loops(l);
            return;
        }
        int chosen = 0;
        int64_t before = 1, best_before = 1, best_width = l.size[0];
        for (int axis = 0; axis < l.rank; before *= l.size[axis++]) {
            const int64_t size = l.size[axis],
                          own =
                              div_up(size, std::clamp<int64_t>(before * size / adjacent, 1, most));
            // An outer axis must be a tenth better, since its positions are further apart.
            if (may_take(axis) && 1.0 * size / own > 1.1 * l.size[chosen] / best_width) {
                chosen = axis;
                best_before = before;
                best_width = own;
            }
        }
        const int64_t size = l.size[chosen];
        each = static_cast<int>(div_up(size, best_width));
        full = static_cast<int>(size - (each - 1) * best_width);
        inner = divisor(best_before);
        width = divisor(best_width);
        for (int slot = 0; slot < DEVICE_SLOTS; slot++)
            apart.of[slot] = each > 1 ? l.stride[chosen][slot] * best_width : 0;
        l.size[chosen] = static_cast<int>(best_width);
        threads = l.count = static_cast<int>(l.count / size * best_width);
        firsts = loops(l);
    }

    // Returns how many positions a thread has, which may be none, and gives the first.
    DEVICE int find(uint32_t thread, offsets &first) const {
        int number = static_cast<int>(min(thread, threads - 1)), count;
        if (line) {
            const uint32_t at =
                (number & -PIECE_THREADS) * static_cast<uint32_t>(each) + number % PIECE_THREADS;
            number = static_cast<int>(min(at, line - 1U));
            count = at < line + 0U ? min(each, (line - 1 - number) / PIECE_THREADS + 1) : 0;
        } else {
            int outer = number;
            inner.take(outer);
            count = each - (width.take(outer) >= full);
        }
        first = firsts.at(number);
        return thread < threads ? count : 0;
    }

    // Returns where a thread's positions lie, given the first.
    DEVICE auto from(char *first, int slot) const {
        const int64_t step = apart.of[slot];
        return [=](int i) { return first + i * step; };
    }
};

// A thread that only maps elements has up to this many packs in flight for each input.
constexpr int spread_for(int pack) { return pack == 1 ? 8 : pack == 4 ? 4 : 2; }
