/* What the algorithms share: cutting the output into boxes, and each box's way in and out. */
#ifndef MLA_CONV_BOX_H
#define MLA_CONV_BOX_H

#include "conv/plan.h"

/* schedule.c */

/* Whether a kernel can read x where it lies. */
bool mla_conv_reads_in_place(const struct job *job);

/* Whether a kernel's ending can stand for the epilogue. */
bool mla_conv_ends_in_kernel(const struct job *job);

/* The largest even boxes of at most about `pixels`. Returns how many there are. */
int64_t mla_conv_fit_box(const struct axis *axis, int64_t pixels, struct schedule *s);

/* Given the blocks, units and staging, this chooses boxes of up to `pixels` that the threads can
 * share evenly, and lays out the staged input and a row of `sums_row` bytes for each pixel. */
void mla_conv_choose_boxes(struct job *job, int64_t pixels, int threads);

/* The thread count for a job of this many FMAs on vectors. */
int mla_conv_team(double cost, int threads);

/* Cuts each group's output channels into blocks, if there are too few pixels for the threads. */
void mla_conv_choose_blocks(struct job *job, double pixels_a_task, int threads);

/* box.c */

struct box mla_conv_box(const struct axis *axis, const struct schedule *s, int64_t number);

/* The input of a box, for `count` channels from `channel` on: staged, if the schedule says so. */
struct source mla_conv_source(const struct job *job, const struct box *box, int64_t channel,
                              int64_t count, char *memory);

/* The zero point of x, as a kernel that reads bytes sees it. */
int32_t mla_conv_staged_zero(const struct job *job);

/* The box's sums in scratch. */
struct sink mla_conv_sums(const struct job *job, const struct box *box, char *memory);

/* Where the finished sums go, from `channel` on: the output if the schedule is direct, else those.
 */
struct sink mla_conv_sink(const struct job *job, const struct box *box, int64_t channel,
                          char *memory);

/* Applies the epilogue to the sums of `count` channels, which are contiguous along the channels or
 * else along the width. */
void mla_conv_finish(const struct conv_kernel *real, const struct conv_problem *p,
                     const struct box *box, int64_t channel, int64_t count, struct image sums);

/* The same for what was written to the sink, unless that was the output. */
void mla_conv_finish_sink(const struct job *job, const struct box *box, int64_t channel,
                          int64_t count, const struct sink *sink);

/* The last axes of a box, as far as they run on evenly in all the images. */
struct pixel_run {
    int outer, axis; /* how many axes are left, and whose step the run has */
    int64_t length;
};

struct pixel_run mla_conv_pixel_run(const struct image *image, int images, const int64_t *count);

#endif
