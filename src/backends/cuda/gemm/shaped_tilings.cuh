// Lists the tilings that the shaped pipeline can run a product with: first the tiles, then the
// clusters of one tile, and then the splits of k for one of those.
#pragma once

#include "backends/cuda/gemm/shaped.cuh"

// A tile is not, if one that is lower, or narrower and as well aligned, would be as few.
inline bool is_useful(const shaped_workload &w, const shaped_tiling &t) {
    const auto &a = w.side[t.transposes], &b = w.side[!t.transposes];
    const int narrower = t.width - std::min(t.width & -t.width, 64);
    return !(w.is_tf32 && b.mn_major) && (t.height == 64 || a.lines > t.height / 2) &&
           (narrower < NARROWEST_TILE ? t.width < 2 * b.lines + NARROWEST_TILE
                                      : div_up(b.lines, narrower) > div_up(b.lines, t.width));
}

template <class Use> void for_each_tile(const shaped_workload &w, Use use) {
    constexpr struct {
        int height;
        teamwork team;
        int narrowest, widest;
    } KINDS[] = {{128, teamwork::TOGETHER, NARROWEST_TILE, WIDEST_TILE},
                 {256, teamwork::TOGETHER, WIDEST_SHORT_TILE / 2 + 8, WIDEST_SHORT_TILE},
                 {128, teamwork::IN_TURN, WIDEST_SHORT_TILE / 2 + 8, WIDEST_SHORT_TILE},
                 {64, teamwork::IN_TURN, NARROWEST_TILE, WIDEST_TILE},
                 {64, teamwork::ALONE, NARROWEST_TILE, WIDEST_SHORT_TILE}};
    for (const tile_size &tile : PIPELINE_TILES)
        if (const shaped_tiling t = {false, tile.m, tile.n, teamwork::FIXED};
            is_useful(w, t) && !(w.is_tf32 && w.side[0].mn_major))
            use(t);
    for (const auto &kind : KINDS)
        for (int width = kind.widest; width >= kind.narrowest;
             width -= width > WIDEST_SHORT_TILE ? 16 : 8)
            for (int transposes = 0; transposes <= w.may_transpose; transposes++)
                if (const shaped_tiling t = {transposes, kind.height, width, kind.team};
                    is_useful(w, t))
                    use(t);
}

// The first is a single block.
template <class Use> void for_each_cluster(const shaped_workload &w, shaped_tiling t, Use use) {
    // A block's part of a box must have 8 rows, and a box of TF32 may have only 32.
    constexpr int MOST_SHARERS = 4;
    const int largest = t.team == teamwork::ALONE ? 2 : LARGEST_CLUSTER;
    for (t.abreast = 1; t.abreast <= MOST_SHARERS; t.abreast *= 2)
        for (t.stacked = 1; t.stacked <= MOST_SHARERS && t.cluster() <= largest; t.stacked *= 2)
            if (w.side[t.transposes].lines > (t.stacked - 1) * t.height &&
                w.side[!t.transposes].lines > (t.abreast - 1) * t.width && w.wave(t))
                use(t);
}

// The first leaves k whole.
template <class Use>
void for_each_split(const shaped_workload &w, const shaped_tiling &whole, Use use) {
    constexpr int FEWEST_BLOCKS_IN_A_PART = 2, MOST_SHARERS_OF_A_TILE = 4;
    const int64_t tiles = w.tiles(whole), wave = w.wave(whole), left = tiles % wave,
                  most = w.blocks / FEWEST_BLOCKS_IN_A_PART;
    const auto use_if_room = [&](const shaped_tiling &t) {
        if (w.workspace_bytes(t) <= w.room)
            use(t);
    };
    use(whole);
    // The sums that a block of a deep cluster receives must fit in its ring.
    for (shaped_tiling t = whole; whole.cluster() == 1 && whole.team != teamwork::FIXED &&
                                  ++t.deep <= std::min<int64_t>(most, LARGEST_CLUSTER) &&
                                  tiles <= w.wave(t);) {
        const shaped_memory memory(w, whole);
        if (const int share = t.share();
            2 * share <= round_up(t.width, WIDEST_SHORT_TILE) &&
            t.deep * t.height * share * 4 <= memory.stages * memory.stage_bytes)
            use(t);
    }
    const int64_t parts = w.items > 1 ? 1 : std::min(wave / tiles, most);
    for (const int64_t count : {parts, parts / 2})
        if (shaped_tiling t = whole; (t.parts = static_cast<int>(count)) > 1)
            use_if_room(t);
    // Groups that take turns would need a slot of passed sums for each of their tiles.
    const bool takes_turns = whole.team == teamwork::IN_TURN,
               may_share = takes_turns ? tiles < wave : whole.team != teamwork::ALONE;
    for (int64_t each = 2;
         may_share && left && each <= MOST_SHARERS_OF_A_TILE && (each - 1) * left < wave; each++) {
        shaped_tiling t = whole;
        t.span = static_cast<int>(div_up(left * w.blocks, std::min(each * left, wave)));
        if (t.span >= 2 * FEWEST_BLOCKS_IN_A_PART && (!takes_turns || w.blocks % t.span == 0))
            use_if_room(t);
    }
}
