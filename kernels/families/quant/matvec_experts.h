// The experts that a few tokens chose, each times its token, which is the grid's y.
//
// A warp takes a pair of rows of one choice, or with shares of each of the token's choices in turn. Experts' rows are
// short, so a lane's loads in flight run on from one row into the next. The weights' bytes bound it.

#include "matvec_units.h"

// A place in a warp's work: a unit for each lane, of a pair of one choice.
struct Cursor {
    u32 pair, choice, unit;
};

// A token has up to a warp of choices, and a group at least as many warps. It has one input, or one for each choice.
GRAL_KERNEL_RESIDENT(matvec_chosen, MATVEC_GROUP, 1)
(const Matmul args, const u8* experts, gral_type index_type, const float* shares, u32 count, u32 choices, u32 inputs,
 u32* fault) {
    GRAL_DYNAMIC_SHARED(u8, shared);
    GRAL_START();
    const u32 lane = gral_thread() % GRAL_WARP, warps = gral_group_size() / GRAL_WARP, token = gral_group_y();
    // The shuffle tells the compiler that whatever follows from this is the same for every lane.
    const u32 warp = gral_shuffle(gral_thread() / GRAL_WARP, 0);
    const u32 pairs = pairs_of(args), units = (u32)args.layout.cols / UNIT;

    // Lane i knows choice i.
    const u32 own_choice = token * choices + GRAL_MIN(lane, choices - 1);
    const u64 named = gral_load_integer(experts, own_choice, index_type);
    const float own_share = shares ? shares[own_choice] : 1.0f;
    const u32 own_expert = (u32)GRAL_MIN(named, (u64)count);

    // Neighbouring pairs go to different groups, so that a last, partial round is spread over the whole device.
    const u32 number = warp * gral_groups() + gral_group(), teams = shares ? 1 : choices;
    const u32 pair_step = warps * gral_groups() / teams, first_choice = number % teams;
    const u32 end_choice = shares ? choices : first_choice + 1;
    const Cursor start = {number / teams < pair_step ? number / teams : pairs, first_choice, 0};
    // Says whether that ends a row.
    auto advance = [&](Cursor& at) {
        if ((at.unit += GRAL_WARP) < units) return false;
        at.unit = 0, at.choice++;
        return true;
    };

    weights_in_flight held;
    Cursor fetched = start;
    const u8* rows[2];
    auto turn_to_rows = [&] {
        const u32 expert = GRAL_MIN(gral_shuffle(own_expert, fetched.choice % GRAL_WARP), count - 1);
        GRAL_UNROLL for (u32 i = 0; i < 2; i++) rows[i] = row_of(args, matrix_of(args, expert), fetched.pair, i);
    };
    // A pair starts in place 0.
    auto fetch = [&](u32 i) {
        if (i == 0 && fetched.choice == end_choice) fetched = {fetched.pair + pair_step, first_choice, 0};
        if (fetched.choice == end_choice || fetched.pair >= pairs) return;
        if (fetched.unit == 0) turn_to_rows();
        if (fetched.unit + lane < units) held.fetch(i, rows, args.layout, fetched.unit + lane, 0);
        advance(fetched);
    };
    GRAL_UNROLL for (u32 i = 0; i < DEPTH; i++) fetch(i);
    if (named >= count && gral_group() == 0) *fault = 1;

    const staged_tokens staged = {shared, (gral_u32x2*)(shared + 16 * inputs * PLANES * units), units};
    const u32 width = warps / inputs * GRAL_WARP, input = gral_thread() / width;
    if (input < inputs) {
        const u8* x = args.x + (token * inputs + input) * args.x_stride * GRAL_SIZE(args.x_type);
        stage_token(args, staged, input, x, gral_thread() % width, width);
    }
    gral_barrier();

    for (u32 pair = start.pair; pair < pairs; pair += pair_step) {
        const product_ending ending(args, pair, shares ? token : token * choices + first_choice, lane == 0);
        float sums[1][2] = {}, totals[2] = {};
        GRAL_NO_UNROLL for (Cursor at = {pair, first_choice, 0}; at.choice < end_choice;) {
            GRAL_UNROLL for (u32 i = 0; i < DEPTH; i++) {
                const u32 choice = at.choice, unit = at.unit + lane;
                if (choice < end_choice && unit < units) {
                    accumulate<1>(held.numbers[i], held.sides[i], staged.from(inputs > 1 ? choice : 0), unit, sums);
                }
                fetch(i);
                if (choice == end_choice || !advance(at)) continue;
                const bool exists = gral_shuffle(own_expert, choice) < count;
                const float share = gral_shuffle(own_share, choice);
                float results[2];
                GRAL_UNROLL for (u32 j = 0; j < 2; j++) {
                    results[j] = gral_team_sum(exists ? sums[0][j] : 0.0f, GRAL_WARP, 0);
                }
                if (args.swiglu) results[0] = quant_swiglu(results[0], results[1]);
                GRAL_UNROLL for (u32 j = 0; j < 2; j++) totals[j] += share * results[j], sums[0][j] = 0.0f;
            }
        }
        if (lane == 0) ending.store(args, totals);
    }
}
