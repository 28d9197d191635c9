// Batch norm of a contiguous [outer, channels, inner] tensor, which memory bounds.
//
// The tensor is read as vectors: four neighbours in one channel, four channels of one pixel, or else single elements.
// Each lane of a thread stays with one channel, so its parameters are read once. Sums take two kernels: the first
// leaves one record for each of a channel's parts, and the second joins them in a fixed order.

#include "params.h"
#include "lanes.h"

typedef struct {
    u64 line, part;
} share;

GRAL_FN share share_of(const ChannelLayout* layout, u64 item) {
    u64 neighbour = take_digit(&item, layout->run), line = take_digit(&item, layout->lines);
    share own = {line, item * layout->run.value + neighbour};
    return own;
}

GRAL_FN u64 channel_of(const ChannelLayout* layout, share own, u32 lane) {
    return layout->lanes_are_channels ? own.line * 4 + lane : own.line;
}

// The first element of one of a line's vectors.
GRAL_FN u64 offset_of(const ChannelLayout* layout, share own, u64 vector) {
    u64 within = take_digit(&vector, layout->inner);
    return ((vector * layout->lines.value + own.line) * layout->inner.value + within) * layout->lanes;
}

GRAL_FN lane_shape lanes_of(const ChannelLayout* layout) {
    lane_shape shape = {1, layout->lanes, layout->lanes == 4, layout->type};
    return shape;
}

// Loads a thread's next AT_ONCE vectors from `first` on. Those past the end repeat the first.
GRAL_FN void load_batch(const ChannelLayout* layout, share own, u64 first, const GRAL_GLOBAL u8* data, float* values) {
    u64 offsets[AT_ONCE];
    GRAL_UNROLL for (u32 i = 0; i < AT_ONCE; i++) {
        u64 vector = first + i * layout->parts;
        offsets[i] = offset_of(layout, own, vector < layout->vectors ? vector : first);
    }
    lane_shape packed = {1, 4, 1, GRAL_F32};
    if (layout->lanes == 4 && layout->type == GRAL_F32) {
        GRAL_UNROLL for (u32 i = 0; i < AT_ONCE; i++) load_lanes(data, offsets[i], packed, values + 4 * i);
    } else {
        GRAL_UNROLL for (u32 i = 0; i < AT_ONCE; i++) load_lanes(data, offsets[i], lanes_of(layout), values + 4 * i);
    }
}

GRAL_FN void store_batch(const ChannelLayout* layout, share own, u64 first, GRAL_GLOBAL u8* data,
                         const float* values) {
    GRAL_UNROLL for (u32 i = 0; i < AT_ONCE; i++) {
        u64 vector = first + i * layout->parts;
        if (vector >= layout->vectors) continue;
        store_lanes(data, offset_of(layout, own, vector), lanes_of(layout), values + 4 * i);
    }
}

#define FOR_EACH_SHARE(item) GRAL_FOR_EACH(item, layout.lines.value * layout.parts)
#define FOR_EACH_BATCH(first) for (u64 first = own.part; first < layout.vectors; first += AT_ONCE * layout.parts)
#define FOR_EACH_VALUE(i) GRAL_UNROLL for (u32 i = 0; i < 4 * AT_ONCE; i++)
#define FOR_EACH_LANE(lane) GRAL_UNROLL for (u32 lane = 0; lane < 4; lane++)

// y = (x − mean) · rstd · scale + bias. `spread` is rstd if `inverted`, and else the variance.
GRAL_KERNEL(normalize_channels, 256)
(ChannelLayout layout, GRAL_BUFFER(const u8, x), GRAL_BUFFER(const float, scale), GRAL_BUFFER(const float, bias),
 GRAL_BUFFER(const float, mean), GRAL_BUFFER(const float, spread), u32 inverted, float eps, GRAL_BUFFER(u8, y)) {
    GRAL_START();
    GRAL_BIND(const u8, x);
    GRAL_BIND(const float, scale);
    GRAL_BIND(const float, bias);
    GRAL_BIND(const float, mean);
    GRAL_BIND(const float, spread);
    GRAL_BIND(u8, y);
    FOR_EACH_SHARE(item) {
        share own = share_of(&layout, item);
        float means[4], factors[4], shifts[4], values[4 * AT_ONCE];
        FOR_EACH_LANE(lane) {
            u64 channel = channel_of(&layout, own, lane);
            means[lane] = mean[channel];
            factors[lane] = scale[channel] * (inverted ? spread[channel] : rsqrtf(spread[channel] + eps));
            shifts[lane] = bias[channel];
        }
        FOR_EACH_BATCH(first) {
            load_batch(&layout, own, first, x, values);
            FOR_EACH_VALUE(i) values[i] = (values[i] - means[i % 4]) * factors[i % 4] + shifts[i % 4];
            store_batch(&layout, own, first, y, values);
        }
    }
}

// Adds up lanes that are of one channel, each of `count` values. Returns how many channels the thread has.
GRAL_FN u32 join_lanes(const ChannelLayout* layout, float* count, float* first, float* second) {
    if (layout->lanes_are_channels || layout->lanes == 1) return layout->lanes;
    *count *= 4.0f;
    first[0] = (first[0] + first[1]) + (first[2] + first[3]);
    second[0] = (second[0] + second[1]) + (second[2] + second[3]);
    return 1;
}

GRAL_FN float first_value(const ChannelLayout* layout, const GRAL_GLOBAL u8* x, u64 channel) {
    u64 channel_step = layout->lanes_are_channels ? 1 : layout->inner.value * layout->lanes;
    return gral_load(x, channel * channel_step, layout->type);
}

// Values are measured from one of the part's own, so that a large mean does not swallow the variance.
GRAL_KERNEL(channel_moments, 256)(ChannelLayout layout, GRAL_BUFFER(const u8, x), GRAL_BUFFER(Record, records)) {
    GRAL_START();
    GRAL_BIND(const u8, x);
    GRAL_BIND(Record, records);
    FOR_EACH_SHARE(item) {
        share own = share_of(&layout, item);
        float count = 0.0f, pivots[4], sums[4], squares[4], values[4 * AT_ONCE];
        load_lanes(x, offset_of(&layout, own, own.part), lanes_of(&layout), pivots);
        FOR_EACH_LANE(lane) {
            if (!layout.lanes_are_channels) pivots[lane] = pivots[0];
            sums[lane] = squares[lane] = 0.0f;
        }
        FOR_EACH_BATCH(first) {
            load_batch(&layout, own, first, x, values);
            FOR_EACH_VALUE(i) {
                if (first + i / 4 * layout.parts >= layout.vectors) continue;
                float distance = values[i] - pivots[i % 4];
                sums[i % 4] += distance;
                squares[i % 4] += distance * distance;
                if (i % 4 == 0) count += 1.0f;
            }
        }
        u32 channels = join_lanes(&layout, &count, sums, squares);
        FOR_EACH_LANE(lane) {
            if (lane >= channels) continue;
            u64 channel = channel_of(&layout, own, lane);
            float mean = sums[lane] / count, squared = squares[lane] - sums[lane] * mean;
            float pivot = pivots[lane] - first_value(&layout, x, channel);
            Record part = {count, pivot + mean, squared < 0.0f ? 0.0f : squared};
            records[channel * layout.parts + own.part] = part;
        }
    }
}

// The channel whose records this thread's team joins. It is past the last one in the grid's spare teams.
GRAL_FN u64 team_channel(u32 team) {
    return flat_group() * (gral_group_size() / team) + gral_thread() / team;
}
#define FOR_EACH_RECORD(i)                                                     \
    for (u64 i = channel * layout.parts + member; channel < layout.channels && \
         i < (channel + 1) * layout.parts; i += team)

GRAL_KERNEL(join_moments, 256)
(ChannelLayout layout, u32 team, GRAL_BUFFER(const u8, x), GRAL_BUFFER(const Record, records), float eps,
 float momentum, GRAL_BUFFER(float, running_mean), GRAL_BUFFER(float, running_variance), GRAL_BUFFER(float, saved_mean),
 GRAL_BUFFER(float, saved_inv_std)) {
    GRAL_START();
    GRAL_BIND(const u8, x);
    GRAL_BIND(const Record, records);
    GRAL_BIND(float, running_mean);
    GRAL_BIND(float, running_variance);
    GRAL_BIND(float, saved_mean);
    GRAL_BIND(float, saved_inv_std);
    GRAL_REDUCE_SCRATCH(scratch, 256);
    u64 channel = team_channel(team);
    u32 member = gral_thread() % team;
    float sum = 0.0f, squares = 0.0f;
    FOR_EACH_RECORD(i) sum += records[i].count * records[i].first;
    float mean = gral_team_sum(sum, team, scratch) / layout.count;
    FOR_EACH_RECORD(i) {
        float distance = records[i].first - mean;
        squares += records[i].second + records[i].count * distance * distance;
    }
    squares = gral_team_sum(squares, team, scratch);
    if (member == 0 && channel < layout.channels) {
        mean += first_value(&layout, x, channel);
        saved_mean[channel] = mean;
        saved_inv_std[channel] = rsqrtf(squares / layout.count + eps);
        float kept = 1.0f - momentum, unbiased = squares / (layout.count - 1.0f);
        if (running_mean) running_mean[channel] = kept * running_mean[channel] + momentum * mean;
        if (running_variance) running_variance[channel] = kept * running_variance[channel] + momentum * unbiased;
    }
}

// The sums of dy, and of dy · (x − mean).
GRAL_KERNEL(gradient_sums, 256)
(ChannelLayout layout, GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, dy), GRAL_BUFFER(const float, mean),
 GRAL_BUFFER(Record, records)) {
    GRAL_START();
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, dy);
    GRAL_BIND(const float, mean);
    GRAL_BIND(Record, records);
    FOR_EACH_SHARE(item) {
        share own = share_of(&layout, item);
        float count = 0.0f, means[4], sums[4], products[4], values[4 * AT_ONCE], gradients[4 * AT_ONCE];
        FOR_EACH_LANE(lane) {
            means[lane] = mean[channel_of(&layout, own, lane)];
            sums[lane] = products[lane] = 0.0f;
        }
        FOR_EACH_BATCH(first) {
            load_batch(&layout, own, first, x, values);
            load_batch(&layout, own, first, dy, gradients);
            FOR_EACH_VALUE(i) {
                if (first + i / 4 * layout.parts >= layout.vectors) continue;
                sums[i % 4] += gradients[i];
                products[i % 4] += gradients[i] * (values[i] - means[i % 4]);
            }
        }
        u32 channels = join_lanes(&layout, &count, sums, products);
        FOR_EACH_LANE(lane) {
            Record part = {count, sums[lane], products[lane]};
            if (lane < channels) records[channel_of(&layout, own, lane) * layout.parts + own.part] = part;
        }
    }
}

GRAL_KERNEL(join_gradients, 256)
(ChannelLayout layout, u32 team, GRAL_BUFFER(const Record, records), GRAL_BUFFER(const float, inv_std),
 GRAL_BUFFER(float, dscale), GRAL_BUFFER(float, dbias)) {
    GRAL_START();
    GRAL_BIND(const Record, records);
    GRAL_BIND(const float, inv_std);
    GRAL_BIND(float, dscale);
    GRAL_BIND(float, dbias);
    GRAL_REDUCE_SCRATCH(scratch, 256);
    u64 channel = team_channel(team);
    u32 member = gral_thread() % team;
    float sum = 0.0f, product = 0.0f;
    FOR_EACH_RECORD(i) {
        sum += records[i].first;
        product += records[i].second;
    }
    sum = gral_team_sum(sum, team, scratch);
    product = gral_team_sum(product, team, scratch);
    if (member == 0 && channel < layout.channels) {
        dbias[channel] = sum;
        dscale[channel] = product * inv_std[channel];
    }
}

// dx = scale · rstd · (dy − dbias / count − (x − mean) · rstd · dscale / count).
GRAL_KERNEL(input_gradient, 256)
(ChannelLayout layout, GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, dy), GRAL_BUFFER(const float, scale),
 GRAL_BUFFER(const float, mean), GRAL_BUFFER(const float, inv_std), GRAL_BUFFER(const float, dscale),
 GRAL_BUFFER(const float, dbias), GRAL_BUFFER(u8, dx)) {
    GRAL_START();
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, dy);
    GRAL_BIND(const float, scale);
    GRAL_BIND(const float, mean);
    GRAL_BIND(const float, inv_std);
    GRAL_BIND(const float, dscale);
    GRAL_BIND(const float, dbias);
    GRAL_BIND(u8, dx);
    FOR_EACH_SHARE(item) {
        share own = share_of(&layout, item);
        float means[4], factors[4], shifts[4], slopes[4], values[4 * AT_ONCE], gradients[4 * AT_ONCE];
        FOR_EACH_LANE(lane) {
            u64 channel = channel_of(&layout, own, lane);
            means[lane] = mean[channel];
            factors[lane] = scale[channel] * inv_std[channel];
            shifts[lane] = dbias[channel] / layout.count;
            slopes[lane] = dscale[channel] * inv_std[channel] / layout.count;
        }
        FOR_EACH_BATCH(first) {
            load_batch(&layout, own, first, x, values);
            load_batch(&layout, own, first, dy, gradients);
            FOR_EACH_VALUE(i) {
                float centered = values[i] - means[i % 4];
                values[i] = factors[i % 4] * (gradients[i] - shifts[i % 4] - centered * slopes[i % 4]);
            }
            store_batch(&layout, own, first, dx, values);
        }
    }
}
