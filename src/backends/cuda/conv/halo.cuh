// The plan of the halo kernel, which runs convolutions without a stride on wgmma.
//
// The pipeline loads a tile's pixels again for each tap, which L2 cannot sustain unless the output
// has many channels. Here a warp group's patch, which is its tile and the halo around that, stays
// in shared memory for all the taps of a plane. A tap only moves the address from which wgmma
// reads. Channels count in steps of 32 bytes and outputs in sixteens, so little of either is
// wasted.
//
// wgmma's 64 rows are eight runs of eight adjacent pixels. The runs lie one below the other, or
// else follow each other through the patch, and then the sums that fall in the halo are dropped.
#pragma once

#include "backends/cuda/conv/implicit.cuh"

constexpr int HALO_GROUPS = 2, HALO_SLABS = 2; // of warps, in a block; of 64 rows, in each of those
// Integers have kernels for half as many widths.
constexpr int HALO_COLUMN_UNIT = 16, MOST_HALO_COLUMNS = 128, STEP_BYTES = 32;
// This is what two rings may take of Hopper's 227 KiB. The writers and the barriers have the rest.
constexpr int HALO_RING_BYTES = 203 * 1024;
constexpr int MOST_HALO_PHASES = 16;

// These are a phase's taps along each axis, and where its outputs lie in a cell.
struct halo_phase {
    int count[3], offset[3], remainder[3], first_tap;
};

struct halo_plan {
    int columns;
    int pixel_bytes;   // of a block of channels: 32, 64 or 128
    int steps, blocks; // in all of a group's channels
    int tile[AXES];    // in cells; the depth or the items have 1
    divisor patch[2];
    int next_run, next_slab; // in pixels of the patch

    // A job is a tile for each warp group, in some columns of one group of channels, in all phases.
    divisor column_tiles, pairs, tiles[3];
    int jobs;

    // A slot of the first ring has each warp group's patch. One of the second has one block of
    // channels for some adjacent taps.
    int patch_bytes, patch_slots, tap_bytes, taps_in_slot, filter_slots;
    bool is_resident; // The second ring holds a whole filter, which serves every job.
    bool mn_major;    // says how the filter lies

    double cycles; // is an estimate

    __host__ __device__ int patch_pixels() const {
        return static_cast<int>(patch[0].by * patch[1].by) * tile[DEPTH_AXIS] * tile[ITEM];
    }
};

// Returns false if the kernel cannot take a convolution, whose image suits the pipeline. With
// `has_planes`, the output's channels are apart.
bool plan_halo(const gpu &on, const device_conv &c, const windows &w, bool mn_major,
               bool has_planes, halo_plan &h);
// If x has a zero point, `sums` has room for a word for each phase and output channel. A filter
// that `is_padded` has zeros up to whole blocks and tiles.
mulacc_status run_halo(const session &s, const device_conv &c, const windows &w, instruction kind,
                       const halo_plan &h, bool is_padded, char *sums);
