// How the threads of a batch norm lie.
//
// A block takes a part of the positions of a tile of channels. A tile is one channel, unless
// channels are nearer each other in memory than positions are. Then a block's threads make rows,
// whose lanes lie across the tile. Each row has some positions that are evenly spaced along one
// axis.
#pragma once

#include "backends/cuda/nn/loops.cuh"
#include "nn/norm/device.h"

// A wider pack would double the sums that a thread keeps, and hands on, for adjacent channels.
constexpr int BATCH_NORM_PACK = 4;
constexpr int LARGEST_BLOCK = 1024, LARGEST_TILE = 64;

// The packs of each input that a thread has in flight. They fill 16 registers.
constexpr int batch_for(int bytes, int pack, bool is_backward) {
    return (pack == 1 ? 16 : 64 / bytes) / (is_backward ? 2 : 1);
}

// The offsets of this slot are made to give a row's first place along the axis.
constexpr int AT_PLACE = AT_INDEX;

struct batch_norm_plan {
    device_batch_norm b;
    int pack;
    bool packs_channels; // and else positions of one channel
    int threads, lane_shift, tile, tiles, parts;
    bool is_cluster;  // A tile's parts make a cluster.
    divisor by_inner; // Blocks count the parts first in a cluster, and else the tiles.

    loops firsts; // of the rows
    int64_t step[AT_Y + 1];
    int each, full; // A row has `each` packs if its place is below `full`, and else one fewer.
    double share, unbias; // 1 / n and n / (n - 1), for the n elements of a channel

    // Between two launches: the channels' origins, and their sums as [channel][stored part][sum].
    float *origins;
    double *sums;
    int stored_parts;
};

// Plans one launch for both passes, and returns whether that is the faster way.
bool plan_both_passes(const session &s, const device_batch_norm &b, batch_norm_plan *plan);

// Plans a launch that fills the GPU with one pass. Where sums are found, it serves both launches.
batch_norm_plan plan_one_pass(const session &s, const device_batch_norm &b, bool finds_sums);
