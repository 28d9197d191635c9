// Rotary embeddings, after an optional RMS norm. A team takes a head.
//
// A thread takes two runs of RUN elements at a time, which hold RUN pairs: the runs are half the rotated part apart, or
// neighbours. RUN is 4 where everything is aligned to that, and else 1. Places below count runs.

#include "positions.h"
#include "access.h"

GRAL_FN gral_chunk load_run(const GRAL_GLOBAL u8* data, u64 place, u32 type) {
    if (RUN == 4) return load_quad(data, place, type == GRAL_F32 ? 4 : 2);
    gral_chunk run = zero_chunk();
    run.words[0] = (u32)gral_load_bits(data, place, type == GRAL_F32 ? 4 : 2);
    return run;
}

GRAL_FN void store_run(GRAL_GLOBAL u8* data, u64 place, u32 type, const float* values) {
    if (RUN == 4) store_quad(data, place, type, values);
    else gral_store(data, place, type, values[0]);
}

// Where a step's two runs are. The last step of a head with an odd number of runs has only the first.
typedef struct {
    u64 first, second;
} Step;

GRAL_FN Step step_at(u64 index, Rope op) {
    u32 neighbours = op.adjacent || index >= op.turning;
    Step step = {neighbours ? 2 * index : index, neighbours ? 2 * index + 1 : index + op.turning};
    return step;
}

GRAL_FN void load_step(const GRAL_GLOBAL u8* data, u64 origin, Step step, Rope op, gral_chunk* runs) {
    runs[0] = load_run(data, origin + step.first, op.type);
    runs[1] = zero_chunk();
    if (step.second < op.dim) runs[1] = load_run(data, origin + step.second, op.type);
}

GRAL_FN void unpack_step(const gral_chunk* runs, u32 type, float* values) {
    unpack_quad(runs[0], type, values);
    unpack_quad(runs[1], type, values + RUN);
}

GRAL_FN void turn(float* values, u32 first, u32 second, u32 cosine_bits, u32 sine_bits) {
    float a = values[first], b = values[second];
    float cosine = gral_bits_float(cosine_bits), sine = gral_bits_float(sine_bits);
    values[first] = a * cosine - b * sine;
    values[second] = b * cosine + a * sine;
}

GRAL_KERNEL(rope, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, cosines),
                       GRAL_BUFFER(const u8, sines), GRAL_BUFFER(const u8, weight_q), GRAL_BUFFER(const u8, weight_k),
                       GRAL_BUFFER(const u8, base), GRAL_BUFFER(u32, fault), Rope op, Positions positions) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, cosines);
    GRAL_BIND(const u8, sines);
    GRAL_BIND(const u8, weight_q);
    GRAL_BIND(const u8, weight_k);
    GRAL_BIND(const u8, base);
    GRAL_BIND(u32, fault);
    GRAL_REDUCE_SCRATCH(scratch, 256);
    u32 width = 1u << op.width_bits, lane = gral_thread() & (width - 1);
    u64 team = (flat_group() * gral_group_size() + gral_thread()) >> op.width_bits;
    u64 row = gral_divide(team, op.heads), batch = gral_divide(row, op.tokens);
    u64 head = team - row * op.heads.value, token = row - batch * op.tokens.value;
    u64 from = batch * op.x.batch + token * op.x.token + head * op.x.head;
    u64 to = batch * op.y.batch + token * op.y.token + head * op.y.head;
    u64 steps = team < op.count ? (op.dim + 1) / 2 : 0;
    u64 position = steps ? position_of(base, positions, batch, token) : 0;
    gral_chunk runs[2];
    float values[8], scale = 1;

    if (weight_q) {
        float squares = 0;
        GRAL_NO_UNROLL for (u64 index = lane; index < steps; index += width) {
            load_step(x, from, step_at(index, op), op, runs);
            unpack_step(runs, op.type, values);
            GRAL_UNROLL for (u32 i = 0; i < 2 * RUN; i++) squares += values[i] * values[i];
        }
        scale = rsqrtf(gral_team_sum(squares, width, scratch) / (float)(op.dim * RUN) + op.eps);
    }

    GRAL_NO_UNROLL for (u64 index = lane; index < steps; index += width) {
        Step step = step_at(index, op);
        load_step(x, from, step, op, runs);
        gral_chunk cosine = zero_chunk(), sine = zero_chunk();
        if (position >= positions.limit) {
            *fault = 1;
        } else if (index < op.turning) {
            cosine = load_run(cosines, position * op.cos_stride + index, GRAL_F32);
            sine = load_run(sines, position * op.sin_stride + index, GRAL_F32);
        }
        unpack_step(runs, op.type, values);
        if (weight_q) {
            float weights[8];
            load_step(head < op.q_heads ? weight_q : weight_k, 0, step, op, runs);
            unpack_step(runs, op.type, weights);
            GRAL_UNROLL for (u32 i = 0; i < 2 * RUN; i++) values[i] = values[i] * scale * weights[i];
        }
        if (index < op.turning && op.adjacent) {
            GRAL_UNROLL for (u32 i = 0; i < RUN; i++) turn(values, 2 * i, 2 * i + 1, cosine.words[i], sine.words[i]);
        } else if (index < op.turning) {
            GRAL_UNROLL for (u32 i = 0; i < RUN; i++) turn(values, i, RUN + i, cosine.words[i], sine.words[i]);
        }
        store_run(y, to + step.first, op.type, values);
        if (step.second < op.dim) store_run(y, to + step.second, op.type, values + RUN);
    }
}
