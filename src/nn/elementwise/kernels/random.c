/* Philox4x32-10, with a block in each lane, and the distributions that are made from its words. */
#include "nn/elementwise/kernels/random.h"

/* A round is a chain of multiplications, so several vectors of blocks go side by side. */
enum { WORDS = 4, CHAINS = VECTOR_REGISTERS / 8, AT_ONCE = CHAINS * LANES };

INLINE void philox(const mulacc_philox *state, uvec word[CHAINS][WORDS]) {
    uint32_t key[2] = {(uint32_t)state->seed, (uint32_t)(state->seed >> 32)};
    for (int round = 0; round < PHILOX_ROUNDS;
         round++, key[0] += PHILOX_KEY_STEP_0, key[1] += PHILOX_KEY_STEP_1) {
        UNROLL
        for (int c = 0; c < CHAINS; c++) {
            uvec *w = word[c], low[2];
            const uvec high[2] = {v_multiply_wide(w[0], PHILOX_MULTIPLIER_0, &low[0]),
                                  v_multiply_wide(w[2], PHILOX_MULTIPLIER_1, &low[1])};
            w[0] = high[1] ^ w[1] ^ key[0];
            w[1] = low[1];
            w[2] = high[0] ^ w[3] ^ key[1];
            w[3] = low[0];
        }
    }
}

/* Box and Muller's transform turns each pair of words into two normal values. */
INLINE void box_muller(const uvec word[WORDS], vec mean, vec deviation, vec value[WORDS]) {
    for (int i = 0; i < WORDS; i += 2) {
        const vec uniform = (v_to_float((ivec)(word[i] >> 1)) + 0.5F) * 0x1p-31F;
        const vec radius = deviation * v_sqrt(v_log(uniform) * -2);
        vec sine, cosine;
        v_sine_and_cosine(word[i + 1], &sine, &cosine);
        value[i] = v_fma(radius, cosine, mean);
        value[i + 1] = v_fma(radius, sine, mean);
    }
}

INLINE void words_to_values(const struct random_input *random, const uvec word[WORDS],
                            vec value[WORDS]) {
    const vec offset = v_splat(random->offset), scale = v_splat(random->scale);
    switch (random->distribution) {
    case RANDOM_BITS:
        UNROLL
        for (int i = 0; i < WORDS; i++)
            value[i] = (vec)word[i];
        break;
    case RANDOM_UNIFORM:
        UNROLL
        for (int i = 0; i < WORDS; i++)
            value[i] = v_min(v_fma(v_to_float((ivec)(word[i] >> 8)) * 0x1p-24F, scale, offset),
                             v_splat(random->ceiling));
        break;
    case RANDOM_NORMAL:
        box_muller(word, offset, scale, value);
        break;
    case RANDOM_DROPOUT:
        UNROLL
        for (int i = 0; i < WORDS; i++)
            value[i] = (vec)((ivec)scale & (word[i] >= random->threshold));
        break;
    }
}

/* Draws the four values of each block. `low` and `high` are the halves of its 64-bit distance from
 * the generator's offset. */
static void draw_blocks(const struct random_input *random, const uvec low[CHAINS],
                        const uvec high[CHAINS], vec value[CHAINS][WORDS]) {
    const mulacc_philox *state = &random->philox;
    uvec word[CHAINS][WORDS];
    UNROLL
    for (int c = 0; c < CHAINS; c++) {
        word[c][0] = low[c] + (uint32_t)state->offset;
        word[c][1] = high[c] + (uint32_t)(state->offset >> 32) - (uvec)(word[c][0] < low[c]);
        word[c][2] = (uvec){0} + (uint32_t)state->sequence;
        word[c][3] = (uvec){0} + (uint32_t)(state->sequence >> 32);
    }
    philox(state, word);
    memcpy(value, word, sizeof word);
    for (int c = 0; c < CHAINS; c++) {
        uvec words[WORDS];
        memcpy(words, value[c], sizeof words);
        words_to_values(random, words, value[c]);
    }
}

/* Draws whole blocks in order. The lanes are numbered so that transposing within each 128-bit piece
 * puts the words in order. */
static void draw_consecutive(const struct random_input *random, uint64_t block, int64_t n,
                             float *to) {
    const uvec lane = (uvec)v_lane_numbers(), place = lane % WORDS * PIECES + lane / WORDS;
    for (int64_t i = 0; i < n; i += WORDS * AT_ONCE, block += AT_ONCE) {
        uvec low[CHAINS], high[CHAINS];
        vec value[CHAINS][WORDS];
        for (uint32_t c = 0; c < CHAINS; c++) {
            low[c] = place + c * LANES + (uint32_t)block;
            high[c] = (uint32_t)(block >> 32) - (uvec)(low[c] < (uint32_t)block);
        }
        draw_blocks(random, low, high, value);
        for (int c = 0; c < CHAINS && i + c * WORDS * LANES < n; c++) {
            v_transpose_in_pieces(value[c]);
            memcpy(to + i + c * WORDS * LANES, value[c], sizeof value[c]);
        }
    }
}

/* Each element takes one word of a block of its own. */
static void draw_scattered(const struct random_input *random, uint64_t number, uint64_t stride,
                           int64_t n, float *to) {
    for (int64_t i = 0; i < n; i += AT_ONCE) {
        uvec low[CHAINS], high[CHAINS], which[CHAINS];
        vec value[CHAINS][WORDS];
        for (int j = 0; j < AT_ONCE; j++, number += stride) {
            low[j / LANES][j % LANES] = (uint32_t)(number / WORDS);
            high[j / LANES][j % LANES] = (uint32_t)(number / WORDS >> 32);
            which[j / LANES][j % LANES] = number % WORDS;
        }
        draw_blocks(random, low, high, value);
        for (int c = 0; c < CHAINS; c++)
            v_store(to + i + c * LANES,
                    v_select(which[c] < 2, v_select(which[c] == 0, value[c][0], value[c][1]),
                             v_select(which[c] == 2, value[c][2], value[c][3])));
    }
}

void PER_VARIANT(nn_draw)(const struct random_input *random, int64_t first, int64_t stride,
                          int64_t n, float *to) {
    if (stride == 1 && first % WORDS == 0)
        draw_consecutive(random, first / WORDS, n, to);
    else
        draw_scattered(random, first, stride, n, to);
}
