// Attention for many queries on Hopper's tensor cores, over a 16-bit cache of type CACHE, with no mask.
//
// One group stays on each multiprocessor and takes task after task. Its first warp group copies queries, keys and
// values to shared memory, and runs ahead into the next task. The other two have half of the tile's rows each. They
// take turns at the tensor cores, so that one's softmax runs during the other's products, and each scores a block of
// keys while it still weighs the values of the block before. Tensor cores bound it.

#include "mma/sm90a.h"
#include "running.h"
#include "staging.h"

// Named barriers. Number 0 is the whole group's.
enum { FIRST_TURN = 1, PRODUCERS = 3 };
// Of the blocks, for their swizzle.
#define ALIGNMENT 1024

// A block in shared memory is filled and emptied by turns. `use` counts the times that one of a ring's was taken.
template <u32 STAGES> struct Ring {
    u64 full[STAGES], empty[STAGES];

    METHOD void start(u32 fillers) {
        GRAL_UNROLL for (u32 i = 0; i < STAGES; i++) start_barrier(full + i, fillers), start_barrier(empty + i, 2);
    }
    METHOD void await_empty(u32 use) { await_phase(empty + use % STAGES, (use / STAGES + 1) % 2); }
    METHOD void fill(u32 use) { arrive_after_copies(full + use % STAGES); }
    METHOD void await_full(u32 use) { await_phase(full + use % STAGES, use / STAGES % 2); }
    // A warp group's products end together, so one thread speaks for it.
    METHOD void release(u32 use) {
        if (gral_thread() % WARP_GROUP == 0) arrive(empty + use % STAGES);
    }
};

// Shared memory holds so many tiles of queries, and STAGES blocks each of keys and of values.
template <u32 WIDTH, u32 KEYS, u32 TILES, u32 STAGES> struct Hopper {
    static constexpr u32 TILE_BYTES = 2 * HOPPER_ROWS * WIDTH, BLOCK_BYTES = 2 * KEYS * WIDTH;
    static constexpr u32 BYTES = ALIGNMENT + TILES * TILE_BYTES + 2 * STAGES * BLOCK_BYTES;
    static_assert(BYTES <= (WIDTH > 128 ? HOPPER_WIDE_SHARED_BYTES : HOPPER_SHARED_BYTES), "the blocks must fit");

    struct Pipeline {
        Ring<TILES> queries;
        Ring<STAGES> keys, values;
        // They come and go with the queries.
        Task tasks[TILES];
        Index next[2];
    };

    const Tensors& t;
    const Attention& op;
    const Schedule& schedule;
    Pipeline& pipeline;
    u8* shared;

    METHOD u8* queries(u32 use) const { return shared + use % TILES * TILE_BYTES; }
    METHOD u8* keys(u32 use) const { return shared + TILES * TILE_BYTES + use % STAGES * BLOCK_BYTES; }
    METHOD u8* values(u32 use) const { return keys(use) + STAGES * BLOCK_BYTES; }

    METHOD void hand_over(const Task& task, u32 tasks) const {
        pipeline.queries.await_empty(tasks);
        if (gral_thread() == 0) {
            pipeline.tasks[tasks % TILES] = task;
            arrive(pipeline.queries.full + tasks % TILES);
        }
    }

    METHOD void produce() const {
        const Index count = items_in(&t, &schedule) * (Index)schedule.groups.value;
        u32 tasks = 0, blocks = 0, turn = 0;
        for (Index number = gral_group(); number < count; turn ^= 1) {
            // Each task draws one number, so the last leaves the counter at 0.
            if (gral_thread() == 0) pipeline.next[turn] = gral_groups() + atomicInc(t.counters, count - 1);
            const Task task = find_task(&t, &op, &schedule, number);
            if (task.parts) {
                // Each block of keys is needed before the values of the block before it. There is at least one.
                Places places = find_block<KEYS>(t, op, task, task.keys.begin);
                pipeline.keys.await_empty(blocks);
                stage_block<KEYS, WIDTH, CACHE>(keys(blocks), t.k, places.k, (u32)op.dim / 8);
                pipeline.keys.fill(blocks);
                hand_over(task, tasks);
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
            await_named(PRODUCERS, WARP_GROUP);
            number = pipeline.next[turn];
        }
        hand_over(Task{}, tasks);
        pipeline.queries.fill(tasks);
        await_copies();
    }

    METHOD void start_scoring(Fragment (&scores)[KEYS / 8], u64 left, u32 use) const {
        const u64 right = describe(keys(use), 0);
        begin_products();
        GRAL_UNROLL for (u32 step = 0; step < WIDTH / 16; step++) {
            multiply_shared<CACHE>(scores, left + staged_at(HOPPER_ROWS, 0, 2 * step) / 16,
                                   right + staged_at(KEYS, 0, 2 * step) / 16, step > 0);
        }
        commit_products();
    }

    METHOD void start_weighing(Fragment (&sums)[WIDTH / 8], const u32 (&weights)[KEYS / 16][4], u32 use) const {
        constexpr u32 AT_ONCE = GRAL_MIN(WIDTH, 128);
        const u64 right = describe(values(use), KEYS * 128);
        begin_products();
        GRAL_UNROLL for (u32 step = 0; step < KEYS / 16; step++) {
            GRAL_UNROLL for (u32 column = 0; column < WIDTH; column += AT_ONCE) {
                multiply_held<CACHE, AT_ONCE>(sums + column / 8, weights[step],
                                              right + staged_at(KEYS, 16 * step, column / 8) / 16);
            }
        }
        commit_products();
    }

    METHOD void consume(u32 side) const {
        const u32 first_row = (gral_thread() - WARP_GROUP) / GRAL_WARP * FRAGMENT_HEIGHT;
        auto await_turn = [&] { await_named(FIRST_TURN + side, 2 * WARP_GROUP); };
        auto pass_turn = [&] { arrive_named(FIRST_TURN + 1 - side, 2 * WARP_GROUP); };
        if (side == 1) pass_turn();
        u32 blocks = 0;
        GRAL_NO_UNROLL for (u32 tasks = 0;; tasks++) {
            pipeline.queries.await_full(tasks);
            const Task task = pipeline.tasks[tasks % TILES];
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
            auto round_weights = [&] {
                GRAL_UNROLL for (u32 step = 0; step < KEYS / 16; step++) {
                    to_left_side<CACHE>(scores + 2 * step, weights[step]);
                }
            };

            pipeline.keys.await_full(blocks);
            await_turn();
            start_scoring(scores, left, blocks);
            pass_turn();
            running.start(t, op, task, first_row);
            await_products<0>();
            take_scores();
            round_weights();
            GRAL_NO_UNROLL while ((first += KEYS) < task.keys.end) {
                pipeline.keys.await_full(++blocks);
                await_turn();
                start_scoring(scores, left, blocks);
                pipeline.values.await_full(blocks - 1);
                start_weighing(sums, weights, blocks - 1);
                pass_turn();
                await_products<1>();
                take_scores();
                await_products<0>();
                pin(sums), pin(weights);
                pipeline.values.release(blocks - 1);
                round_weights();
                fade_sums(sums, fades);
                pin(sums), pin(weights);
            }
            pipeline.values.await_full(blocks);
            start_weighing(sums, weights, blocks);
            await_products<0>();
            pin(sums), pin(weights);
            pipeline.values.release(blocks++);
            running.finish(t, op, schedule, task, first_row, sums);
        }
    }
};

template <typename Roles> GRAL_FN void hopper(const Tensors& t, const Attention& op, const Schedule& schedule) {
    GRAL_LAUNCH_DEPENDENTS();
    GRAL_DYNAMIC_SHARED(u8, shared);
    __shared__ typename Roles::Pipeline pipeline;
    if (gral_thread() == 0) {
        // The thread that writes the task arrives once more.
        pipeline.queries.start(WARP_GROUP + 1), pipeline.keys.start(WARP_GROUP), pipeline.values.start(WARP_GROUP);
    }
    gral_barrier();
    GRAL_WAIT();
    const Roles roles = {t, op, schedule, pipeline, shared + -shared_address(shared) % ALIGNMENT};
    // The shuffle tells the compiler that the branch is the same for every lane.
    const u32 role = gral_shuffle(gral_thread() / WARP_GROUP, 0);
    if (role == 0) {
        give_up_registers<40>();
        roles.produce();
    } else {
        take_registers<232>();
        roles.consume(role - 1);
    }
}

GRAL_KERNEL_RESIDENT(hopper_64, HOPPER_GROUP, 1)(const Tensors t, const Attention op, const Schedule schedule) {
    hopper<Hopper<64, HOPPER_KEYS, 2, 4>>(t, op, schedule);
}
GRAL_KERNEL_RESIDENT(hopper_128, HOPPER_GROUP, 1)(const Tensors t, const Attention op, const Schedule schedule) {
    hopper<Hopper<128, HOPPER_KEYS, 1, 2>>(t, op, schedule);
}
GRAL_KERNEL_RESIDENT(hopper_256, HOPPER_GROUP, 1)(const Tensors t, const Attention op, const Schedule schedule) {
    hopper<Hopper<256, HOPPER_WIDE_KEYS, 1, 2>>(t, op, schedule);
}
