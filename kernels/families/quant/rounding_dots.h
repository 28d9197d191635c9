// A quantized matrix times one line, as bytes, in one launch. Decoding on OpenCL uses it, and the weights' bytes bound it.
//
// Each group rounds the line for itself, into shared memory, so there are only as many groups as the device holds. A team
// goes through its share of the group's pairs of rows. A thread has several loads in flight, replaces each as soon as it
// has used it, and asks for its first ones before the rounding.

#include "bytes.h"

// The groups of each row that a thread has in flight.
#define DEPTH 4
#define STEP (DEPTH * ROUNDING_TEAM)
// The octets that a thread rounds at a time.
#define OCTETS (GRAL_HAS_SHUFFLES ? 2 : 4)
// Words from a row's sums, one for each thread of its team, to the next row's. The padding spreads them over the banks.
#define PITCH (ROUNDING_PAIR_BYTES / 8)

// Fills place `i` of `held`, for the step that starts at group `first` of the rows.
#define FETCH(first, i)                                                                                     \
    if ((first) + lane + i * ROUNDING_TEAM < groups) {                                                      \
        GRAL_UNROLL for (u32 row = 0; row < 2; row++) {                                                     \
            held[2 * i + row] = fetch_weights(rows[row], args.layout, (first) + lane, i * ROUNDING_TEAM, 1); \
        }                                                                                                   \
    }
#define TURN_TO(pair) \
    GRAL_UNROLL for (u32 row = 0; row < 2; row++) rows[row] = weights + row_offset(args, task, first_pair + (pair), row)

GRAL_KERNEL(rounding_dots, ROUNDING_GROUP)
(GRAL_BUFFER(const u8, weights), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, norm), GRAL_BUFFER(const u8, bias),
 GRAL_BUFFER(const u8, residual), GRAL_BUFFER(u8, y), GRAL_BUFFER(const u32, choices), GRAL_BUFFER(const ExpertTile, tiles),
 GRAL_BUFFER(u32, fault), PortableProduct args GRAL_DYNAMIC_SHARED_PARAMETER) {
    GRAL_START();
    BIND_PRODUCT();
    // The rounded line, and then the sums.
    GRAL_DYNAMIC_SHARED(u8, planes);
    GRAL_REDUCE_SCRATCH(scratch, ROUNDING_GROUP);
    const Task task = find_task(args, 1, choices, tiles, fault);
    const u32 groups = (u32)args.layout.cols / GROUP_VALUES, first_pair = task.block * args.group_pairs;
    const u32 pairs = GRAL_MIN(pairs_in(args) - GRAL_MIN(first_pair, pairs_in(args)), args.group_pairs);
    const u32 lane = gral_thread() % ROUNDING_TEAM, teams = gral_group_size() / ROUNDING_TEAM;
    const u32 pairs_to_sum = task.has_weights ? pairs : 0;
    GRAL_LOCAL u32* slots = (GRAL_LOCAL u32*)(planes + groups * ROUNDED_GROUP_BYTES);

    WeightGroup held[2 * DEPTH];
    const GRAL_GLOBAL u8* rows[2];
    u32 pair = gral_thread() / ROUNDING_TEAM;
    TURN_TO(pair);
    GRAL_UNROLL for (u32 i = 0; i < DEPTH; i++) FETCH(pair < pairs_to_sum ? 0 : groups, i)

    const GRAL_GLOBAL u8* token = x + input_offset(args, task.first);
    float squares = 0.0f;
    GRAL_NO_UNROLL for (u32 done = 0; done < 4 * groups; done += OCTETS * gral_group_size()) {
        const u32 first = done + OCTETS * gral_thread();
        const Rounded own = round_octets(token, norm, args.x_type, GRAL_MIN(first, 4 * groups - OCTETS), OCTETS);
        if (first >= 4 * groups) continue;
        STORE_ROUNDED(GRAL_LOCAL, planes, groups, first, OCTETS, own)
        squares += own.squares;
    }
    squares = gral_group_sum(squares, scratch);
    gral_barrier();

    GRAL_NO_UNROLL for (; pair < pairs_to_sum; pair += teams) {
        float sums[2] = {0.0f, 0.0f};
        GRAL_NO_UNROLL for (u32 first = 0; first < groups; first += STEP) {
            const u32 has_more = first + STEP < groups;
            if (!has_more) TURN_TO(pair + teams);
            const u32 next = has_more ? first + STEP : pair + teams < pairs ? 0 : groups;
            GRAL_UNROLL for (u32 i = 0; i < DEPTH; i++) {
                const u32 group = first + i * ROUNDING_TEAM + lane;
                if (group < groups) {
                    TokenGroup inputs;
                    LOAD_TOKEN_GROUP(GRAL_LOCAL, inputs, planes, groups, group);
                    GRAL_UNROLL for (u32 row = 0; row < 2; row++) sums[row] = add_product(sums[row], held + 2 * i + row, &inputs);
                }
                FETCH(next, i)
            }
        }
        GRAL_UNROLL for (u32 row = 0; row < 2; row++) slots[(2 * pair + row) * PITCH + lane] = gral_float_bits(sums[row]);
    }

    // Each result ends in a thread of its own.
    gral_barrier();
    const float factor = norm ? norm_factor(squares, args.layout.cols, args.eps) : 1.0f;
    GRAL_NO_UNROLL for (pair = gral_thread(); pair < pairs; pair += gral_group_size()) {
        const float first = task.has_weights ? sum_slots(slots + 2 * pair * PITCH, ROUNDING_TEAM) : 0.0f;
        const float second = task.has_weights ? sum_slots(slots + (2 * pair + 1) * PITCH, ROUNDING_TEAM) : 0.0f;
        finish_pair(args, task, bias, residual, y, task.first, first_pair + pair, factor, first, second);
    }
}
