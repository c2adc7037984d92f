// Sees a convolution as a product of two matrices that are never stored. A line and a step each map
// to an offset and to coordinates in the image, and adding the two finds an element.
#pragma once

#include "backends/cuda/conv/conv.cuh"

struct coordinates {
    int64_t offset;
    int at[3]; // in the image
};

// A number's digits are a channel, three axes and an item.
struct index_map {
    divisor size[4];
    int64_t stride[5];
    int move[3], origin[3], count;

    DEVICE coordinates operator()(int number) const {
        coordinates s = {0, {number < count ? origin[0] : -(1 << 30), origin[1], origin[2]}};
        s.offset = size[0].take(number) * stride[0];
        UNROLL
        for (int i = 0; i < 3; i++) {
            const int digit = size[i + 1].take(number);
            s.offset += digit * stride[i + 1];
            s.at[i] += digit * move[i];
        }
        s.offset += number * stride[4];
        return s;
    }
};

struct gathered {
    const char *data;
    mulacc_type type;
    bool mn_major; // adjacent lines are nearer than adjacent steps
    index_map line, step;
    unsigned limit[3];
    int64_t group;
    device_matrix zero;

    DEVICE bool has(const coordinates &x, const coordinates &y) const {
        bool inside = true;
        UNROLL
        for (int i = 0; i < 3; i++)
            inside &= static_cast<unsigned>(x.at[i]) + y.at[i] < limit[i];
        return inside;
    }
};

struct gathering {
    gathered operand[2];
    int k, chunk, batch[2]; // with a chunk, the batch is parts and groups; else only groups
    bool rounds;

    DEVICE int group(const place &at) const { return chunk ? at.batch[1] : at.batch[0]; }
    DEVICE int begin(const place &at) const { return chunk * at.batch[0]; }
    DEVICE int end(const place &at) const { return chunk ? min(k, begin(at) + chunk) : k; }
};

inline index_map channels_map(int64_t count, int64_t stride) {
    return {{divisor(count)}, {stride}, {}, {}, static_cast<int>(count)};
}

// Maps the output's pixels, or with `moves` the inputs where their windows start.
inline index_map pixels_map(const device_conv &c, const device_matrix &image, bool moves) {
    index_map m = {
        {}, {0, 0, 0, 0, image_stride(&image, ITEM)}, {}, {}, static_cast<int>(pixels_of(c))};
    for (int i = 0; i < 3; i++) {
        m.size[i + 1] = divisor(c.axis[i].out);
        m.stride[i + 1] = image_stride(&image, i) * (moves ? c.axis[i].stride : 1);
        m.move[i] = moves ? static_cast<int>(c.axis[i].stride) : 0;
        m.origin[i] = moves ? static_cast<int>(-c.axis[i].pad) : 0;
    }
    return m;
}

// Maps a window's channels and taps, in the input or in the filter.
inline index_map window_map(const device_conv &c, const device_matrix &m, bool is_input) {
    index_map w = channels_map(c.cg, is_input ? m.column : m.row);
    w.count = static_cast<int>(c.cg * taps_of(c));
    for (int i = 0; i < 3; i++) {
        w.size[i + 1] = divisor(c.axis[i].taps);
        w.stride[i + 1] = is_input ? image_stride(&m, i) * c.axis[i].dilation : m.batch[i + 1];
        w.move[i] = is_input ? static_cast<int>(c.axis[i].dilation) : 0;
    }
    return w;
}

inline gathering gathering_of(const device_conv &c, const split *p) {
    const device_matrix &x = c.product.a.codes, &other = c.product.b.codes;
    gathered input = {x.data,
                      x.type,
                      std::abs(x.row) < std::abs(x.column),
                      pixels_map(c, x, true),
                      window_map(c, x, true),
                      {},
                      x.batch[0],
                      c.product.a.zero};
    for (int i = 0; i < 3; i++) {
        input.data -= x.data ? c.axis[i].pad * image_stride(&x, i) : 0;
        input.limit[i] = static_cast<unsigned>(c.axis[i].in);
    }
    const gathered second = {other.data,
                             other.type,
                             std::abs(other.column) < std::abs(other.row),
                             channels_map(c.kg, other.column),
                             p ? pixels_map(c, other, false) : window_map(c, other, false),
                             {1, 1, 1},
                             other.batch[0],
                             c.product.b.zero};
    const int groups = static_cast<int>(c.groups);
    if (!p)
        return {{input, second},
                c.product.k ? input.step.count : 0,
                0,
                {groups, 1},
                c.product.rounds_to_tf32};
    std::swap(input.line, input.step);
    input.mn_major = !input.mn_major;
    return {{second, input},
            input.step.count,
            static_cast<int>(p->chunk),
            {p->parts, groups},
            c.product.rounds_to_tf32};
}
