// Attention for many queries on Hopper's tensor cores, over a 16-bit cache of type CACHE, with no mask.
//
// The producer copies queries, keys and values, and runs ahead into the next task. The consumers have half of the
// tile's rows each. They take turns at the tensor cores, so that one's softmax runs during the other's products, and
// each scores a block of keys while it still weighs the values of the block before. Tensor cores bound it.

#include "roles.h"

// Shared memory holds so many tiles of queries, and STAGES blocks each of keys and of values.
template <u32 WIDTH, u32 KEYS, u32 TILES, u32 STAGES> struct Hopper {
    static constexpr u32 TILE_BYTES = 2 * HOPPER_ROWS * WIDTH, BLOCK_BYTES = 2 * KEYS * WIDTH;
    static constexpr u32 BYTES = ALIGNMENT + TILES * TILE_BYTES + 2 * STAGES * BLOCK_BYTES;
    static_assert(BYTES <= (WIDTH > 128 ? HOPPER_WIDE_SHARED_BYTES : HOPPER_SHARED_BYTES), "the blocks must fit");

    struct Pipeline {
        Handover<Task, TILES> queries;
        Ring<STAGES> keys, values;

        METHOD void start() { queries.start(), keys.start(), values.start(); }
    };

    const Tensors& t;
    const Attention& op;
    const Schedule& schedule;
    Pipeline& pipeline;
    u8* shared;

    METHOD u8* queries(u32 use) const { return shared + use % TILES * TILE_BYTES; }
    METHOD u8* keys(u32 use) const { return shared + TILES * TILE_BYTES + use % STAGES * BLOCK_BYTES; }
    METHOD u8* values(u32 use) const { return keys(use) + STAGES * BLOCK_BYTES; }

    METHOD void produce() const {
        const Index count = items_in(&t, &schedule) * (Index)schedule.groups.value;
        u32 tasks = 0, blocks = 0;
        pipeline.queries.draw_tasks(t.counters, count, [&](Index number) {
            const Task task = find_task(&t, &op, &schedule, number);
            if (task.parts) {
                // Each block of keys is needed before the values of the block before it. There is at least one.
                Places places = find_block<KEYS>(t, op, task, task.keys.begin);
                pipeline.keys.await_empty(blocks);
                stage_block<KEYS, WIDTH, CACHE>(keys(blocks), t.k, places.k, (u32)op.dim / 8);
                pipeline.keys.fill(blocks);
                pipeline.queries.hand_over(task, tasks);
                stage_queries<HOPPER_ROWS, WIDTH>(queries(tasks), t, op, task);
                pipeline.queries.fill(tasks++);
                GRAL_NO_UNROLL for (Index first = task.keys.begin + KEYS;; first += KEYS) {
                    const u32 value_place = places.v;
                    if (first < task.keys.end) {
                        places = find_block<KEYS>(t, op, task, first);
                        pipeline.keys.await_empty(blocks + 1);
                        stage_block<KEYS, WIDTH, CACHE>(keys(blocks + 1), t.k, places.k, (u32)op.dim / 8);
                        pipeline.keys.fill(blocks + 1);
                    }
                    pipeline.values.await_empty(blocks);
                    stage_block<KEYS, WIDTH, CACHE>(values(blocks), t.v, value_place, (u32)op.v_dim / 8);
                    pipeline.values.fill(blocks++);
                    if (first >= task.keys.end) break;
                }
            }
        });
        pipeline.queries.close(tasks);
    }

    METHOD void consume(u32 side) const {
        const u32 first_row = (gral_thread() - WARP_GROUP) / GRAL_WARP * FRAGMENT_HEIGHT;
        auto await_turn = [&] { await_named(FIRST_TURN + side, 2 * WARP_GROUP); };
        auto pass_turn = [&] { arrive_named(FIRST_TURN + 1 - side, 2 * WARP_GROUP); };
        if (side == 1) pass_turn();
        u32 blocks = 0;
        GRAL_NO_UNROLL for (u32 tasks = 0;; tasks++) {
            pipeline.queries.await_full(tasks);
            const Task task = pipeline.queries.tasks[tasks % TILES];
            if (!task.parts) return;
            const u64 left = describe(queries(tasks) + side * 64 * 128, 0);
            Running running;
            Fragment scores[KEYS / 8], sums[WIDTH / 8] = {};
            u32 weights[KEYS / 16][4];
            float fades[FRAGMENT_ROWS];
            Index first = task.keys.begin;
            auto take_scores = [&] {
                pin(scores);
                pipeline.keys.release(blocks);
                if (first + (Index)KEYS >= task.keys.end) pipeline.queries.release(tasks);
                running.add<false>(t, op, task, first_row, first, scores, fades);
            };

            pipeline.keys.await_full(blocks);
            await_turn();
            start_scoring<WIDTH, HOPPER_ROWS>(scores, left, keys(blocks));
            pass_turn();
            running.start(t, op, task, first_row);
            await_products<0>();
            take_scores();
            round_weights(scores, weights);
            GRAL_NO_UNROLL while ((first += KEYS) < task.keys.end) {
                pipeline.keys.await_full(++blocks);
                await_turn();
                start_scoring<WIDTH, HOPPER_ROWS>(scores, left, keys(blocks));
                pipeline.values.await_full(blocks - 1);
                start_weighing(sums, weights, values(blocks - 1));
                pass_turn();
                await_products<1>();
                take_scores();
                await_products<0>();
                pin(sums), pin(weights);
                pipeline.values.release(blocks - 1);
                round_weights(scores, weights);
                fade_sums(sums, fades);
                pin(sums), pin(weights);
            }
            pipeline.values.await_full(blocks);
            start_weighing(sums, weights, values(blocks));
            await_products<0>();
            pin(sums), pin(weights);
            pipeline.values.release(blocks++);
            running.finish(t, op, schedule, task, first_row, sums);
        }
    }
};

GRAL_KERNEL_RESIDENT(hopper_64, HOPPER_GROUP, 1)(const Tensors t, const Attention op, const Schedule schedule) {
    take_roles<Hopper<64, HOPPER_KEYS, 2, 4>>(t, op, schedule);
}
GRAL_KERNEL_RESIDENT(hopper_128, HOPPER_GROUP, 1)(const Tensors t, const Attention op, const Schedule schedule) {
    take_roles<Hopper<128, HOPPER_KEYS, 1, 2>>(t, op, schedule);
}
GRAL_KERNEL_RESIDENT(hopper_256, HOPPER_GROUP, 1)(const Tensors t, const Attention op, const Schedule schedule) {
    take_roles<Hopper<256, HOPPER_WIDE_KEYS, 1, 2>>(t, op, schedule);
}
