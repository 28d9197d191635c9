// The last step of sampling, with a group for each row. It finds the exact cuts among the shortlist by a radix search,
// then the part that the draw falls in, and then the token. The latency of its barriers bounds it.
//
// Where there is no finished shortlist, as for a short row or one of mostly equal logits, it reads the row itself.

#include "row.h"

DEFINE_TEAM_SCAN(weight_before, u64)

// `share`, which is at most 1, of `whole`: rounded down, with `is_inexact` saying whether that changed it.
GRAL_FN u64 share_of(float share, u64 whole, u32* is_inexact) {
    u64 fraction = share > 0 && share < 1 ? (u64)(share * 18446744073709551616.0f) : 0;
    u64 low = (u32)fraction, high = fraction >> 32, whole_low = (u32)whole, whole_high = whole >> 32;
    u64 middle = high * whole_low + (low * whole_low >> 32), other = low * whole_high + (u32)middle;
    *is_inexact = fraction * whole != 0;
    return share < 1 ? high * whole_high + (middle >> 32) + (other >> 32) : whole;
}

// A tally is 64 bits for each digit, as two words, since not every device has wider atomics.
GRAL_FN void add_to_tally(GRAL_LOCAL u32* tally, u32 digit, u64 amount) {
    u32 low = (u32)amount, carry = gral_atomic_add(tally + digit, low) + low < low;
    if ((amount >> 32) + carry) gral_atomic_add(tally + SAMPLE_DIGITS + digit, (u32)(amount >> 32) + carry);
}
GRAL_FN void set_tally(GRAL_LOCAL u32* tally, u32 digit, u64 amount) {
    tally[digit] = (u32)amount;
    tally[SAMPLE_DIGITS + digit] = (u32)(amount >> 32);
}
GRAL_FN u64 tally_of(const GRAL_LOCAL u32* tally, u32 digit) { return (u64)tally[SAMPLE_DIGITS + digit] << 32 | tally[digit]; }

// Each thread has a run of the digits.
#define FOR_OWN_DIGITS(digit)                                                     \
    for (u32 digit = gral_thread() * (SAMPLE_DIGITS / gral_group_size()), left = SAMPLE_DIGITS / gral_group_size(); left; \
         digit++, left--)

// The sum of the digits before this thread's, once every thread's additions have landed.
GRAL_FN u64 sum_tally(const GRAL_LOCAL u32* tally, GRAL_LOCAL u64* scratch, u64* total) {
    gral_barrier();
    u64 own = 0;
    FOR_OWN_DIGITS(digit) own += tally_of(tally, digit);
    return weight_before(own, gral_group_size(), scratch, total);
}

// The digit at which the running sum reaches `wanted`, which is from 1 to the total. `wanted` loses the earlier digits' sum.
GRAL_FN u32 find_digit(const GRAL_LOCAL u32* tally, u64 before, u64* wanted, GRAL_LOCAL u64* found) {
    FOR_OWN_DIGITS(digit) {
        u64 after = before + tally_of(tally, digit);
        if (before < *wanted && *wanted <= after) {
            found[0] = digit;
            found[1] = *wanted - before;
        }
        before = after;
    }
    gral_barrier();
    *wanted = found[1];
    return (u32)found[0];
}

// The next batch of the shortlist's tokens. A logit is −inf where there is none.
GRAL_FN void load_candidates(const GRAL_GLOBAL Candidate* listed, const GRAL_GLOBAL u8* x, Shortlist list, Row row, Sample op,
                             u32 first, float* logits, u32* tokens) {
    if (list.count <= op.capacity) {
        GRAL_UNROLL for (u32 i = 0; i < SAMPLE_ITEMS; i++) {
            Candidate candidate = {-GRAL_INFINITY, 0};
            if (TOKEN < list.count) candidate = listed[TOKEN];
            logits[i] = candidate.logit;
            tokens[i] = candidate.token;
        }
        return;
    }
    LOAD_LOGITS(logits, x, op, TOKEN, op.vocabulary)
    GRAL_UNROLL for (u32 i = 0; i < SAMPLE_ITEMS; i++) {
        u32 bin = bin_of(row, logits[i]);
        if (!has_weight(row, logits[i]) || bin < list.first_bin || bin >= list.end_bin) logits[i] = -GRAL_INFINITY;
        tokens[i] = TOKEN;
    }
}

// Runs `body` for each `logit` and `token` of the shortlist.
#define FOR_EACH_CANDIDATE(body)                                                     \
    FOR_EACH_BATCH(0, list.count <= op.capacity ? list.count : op.vocabulary) {      \
        float values[SAMPLE_ITEMS];                                                  \
        u32 tokens[SAMPLE_ITEMS];                                                    \
        load_candidates(listed, x, list, row, op, first, values, tokens);            \
        GRAL_UNROLL for (u32 i = 0; i < SAMPLE_ITEMS; i++) {                         \
            float logit = values[i];                                                 \
            if (logit > -GRAL_INFINITY) { body }                                     \
        }                                                                            \
    }

// The weight that is left of a token after all cuts. `least` is the least key that the shortlist keeps.
GRAL_FN u64 kept_weight(Row row, Shortlist list, u32 least, float logit) {
    u32 bin = bin_of(row, logit), passes = (bin < list.first_bin) | ((bin < list.end_bin) & (float_key(logit) >= least));
    return passes & passes_min_p(row, logit) ? weight_of(row, logit) : 0;
}

GRAL_KERNEL(draw, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(u32, fault), GRAL_BUFFER(const Candidate, candidates),
                       GRAL_BUFFER(const Shortlist, shortlists), GRAL_BUFFER(const Part, parts),
                       GRAL_BUFFER(const Settings, settings), GRAL_BUFFER(const u8, logits), Sample op) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(u32, fault);
    GRAL_BIND(const Candidate, candidates);
    GRAL_BIND(const Shortlist, shortlists);
    GRAL_BIND(const Part, parts);
    GRAL_BIND(const Settings, settings);
    GRAL_BIND(const u8, logits);
    GRAL_SHARED(u32, tally, 2 * SAMPLE_DIGITS);
    GRAL_SHARED(u64, found, 2);
    GRAL_REDUCE_SCRATCH(scratch, 256);
    // A group that is left over draws the last row's token again.
    u64 number = GRAL_MIN(flat_group(), op.rows - 1);
    const GRAL_GLOBAL u8* x = logits + number * op.stride * GRAL_SIZE(op.type);
    const GRAL_GLOBAL Candidate* listed = candidates + number * op.capacity;
    const GRAL_GLOBAL Part* own_parts = parts + number * op.parts.value;
    Shortlist list = shortlists[number];
    Row row = row_of(settings[number], own_parts, op, scratch);
    u32 is_decided = row.is_bad || row.settings.temperature == 0;
    if (is_decided && gral_thread() == 0) {
        gral_store_bits(y, number, op.index_size, row.is_bad ? 0 : row.likeliest);
        if (row.is_bad) *fault = number >> 31 ? 1 : 2 + (u32)number;
    }
    LEAVE_IF(is_decided);
    if (is_decided) list.count = 0;

    u64 unlisted = 0, likelier = 0;
    for (u32 part = gral_thread(); part < op.parts.value; part += gral_group_size()) {
        unlisted += own_parts[part].unlisted;
        likelier += own_parts[part].likelier;
    }
    float highest = -GRAL_INFINITY, lowest = GRAL_INFINITY;
    FOR_EACH_CANDIDATE(highest = fmaxf(highest, logit); lowest = fminf(lowest, logit);)
    unlisted = team_weight(unlisted, gral_group_size(), scratch);
    likelier = team_weight(likelier, gral_group_size(), scratch);
    u32 greatest = float_key(gral_group_max(highest, scratch)), least = float_key(-gral_group_max(-lowest, scratch));

    // Each cut narrows the keys from `least` to `high` down to one, by counts for `top_k` and then by weights for `top_p`.
    u32 by_count = row.settings.top_k != 0, high = has_cuts(row.settings) ? greatest : least, is_inexact;
    u64 wanted = row.settings.top_k, total;
    while (least < high) {
        u32 shift = 0;
        while ((high - least) >> shift >= SAMPLE_DIGITS) shift++;
        FOR_OWN_DIGITS(digit) set_tally(tally, digit, 0);
        gral_barrier();
        FOR_EACH_CANDIDATE(
            u32 key = float_key(logit);
            if (key >= least && key <= high) add_to_tally(tally, (high - key) >> shift, by_count ? 1 : weight_of(row, logit));
        )
        u64 before = sum_tally(tally, scratch, &total);
        if (wanted == 0) {
            wanted = share_of(row.settings.top_p, unlisted + total, &is_inexact);
            wanted += is_inexact;
            wanted = wanted > likelier ? wanted - likelier : 1;
        }
        wanted = GRAL_MIN(wanted, total);
        high -= find_digit(tally, before, &wanted, found) << shift;
        least = high - GRAL_MIN(high - least, (1u << shift) - 1);
        if (least == high && by_count && row.settings.top_p < 1) {
            by_count = 0;
            wanted = 0;
            high = greatest;
        }
    }

    FOR_OWN_DIGITS(part) set_tally(tally, part, part < op.parts.value ? own_parts[part].kept : 0);
    gral_barrier();
    FOR_EACH_CANDIDATE(add_to_tally(tally, tokens[i] / op.part_len, kept_weight(row, list, least, logit));)
    u64 before = sum_tally(tally, scratch, &total);
    wanted = share_of(row.settings.uniform, total, &is_inexact) + 1;
    wanted = GRAL_MIN(wanted, total);
    u32 begin = find_digit(tally, before, &wanted, found) * op.part_len;
    if (is_decided) begin = op.vocabulary;
    u32 end = GRAL_MIN(begin + op.part_len, op.vocabulary);

    // Each thread weighs a run of the part, and the one whose run has the draw walks it again.
    u32 run = (end - begin + gral_group_size() - 1) / gral_group_size();
    begin += gral_thread() * run;
    end = GRAL_MIN(begin + run, end);
    float values[SAMPLE_ITEMS];
    u64 own = 0;
    GRAL_NO_UNROLL for (u32 first = begin; first < end; first += SAMPLE_ITEMS) {
        LOAD_LOGITS(values, x, op, first + i, end)
        GRAL_UNROLL for (u32 i = 0; i < SAMPLE_ITEMS; i++) own += kept_weight(row, list, least, values[i]);
    }
    before = weight_before(own, gral_group_size(), scratch, &total);
    wanted = GRAL_MIN(wanted, total);
    u32 token = begin, has_draw = before < wanted && wanted <= before + own;
    GRAL_NO_UNROLL for (u32 first = begin; has_draw && first < end && before < wanted; first += SAMPLE_ITEMS) {
        LOAD_LOGITS(values, x, op, first + i, end)
        GRAL_UNROLL for (u32 i = 0; i < SAMPLE_ITEMS; i++) {
            u64 weight = kept_weight(row, list, least, values[i]);
            if (before < wanted && weight) token = first + i;
            before += weight;
        }
    }
    if (has_draw) gral_store_bits(y, number, op.index_size, token);
}
