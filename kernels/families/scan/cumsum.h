// Running sums, which memory bounds. An axis of several segments takes three steps: the segments' totals, the running
// sums of those, and each segment's own from where the one before it ended. No group waits for another, and the order
// of the additions follows from the shape alone.
//
// With `y` null a kernel writes the totals to `ends`, which is `[outer, segments, inner]`. Otherwise it reads their
// running sums there, unless there is one segment.

#include "params.h"
#include "long_sum.h"
#include "team_scan.h"
#include "terms.h"

DEFINE_TEAM_SCAN(sum_before, Term)

// A gap after each thread's run keeps the runs in different banks.
#define PADDED(slot) ((slot) + (slot) / SCAN_ITEMS)

// For a last axis. A team takes a segment, and turns it in shared memory, so that neighbouring
// threads touch neighbouring elements and each still adds up a run.
GRAL_KERNEL(scan_rows, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), GRAL_BUFFER(Term, ends), Scan op) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_BIND(Term, ends);
    GRAL_SHARED(Term, tile, PADDED(256 * SCAN_ITEMS));
    GRAL_REDUCE_SCRATCH(scratch, 256);
    u32 width = 1u << op.width_bits, lane = gral_thread() & (width - 1);
    u64 team = (flat_group() * gral_group_size() + gral_thread()) >> op.width_bits;
    u64 row = gral_divide(team, op.segments), start = (team - row * op.segments.value) * op.segment_len;
    u32 len = team < op.count ? (u32)GRAL_MIN(op.segment_len, op.len - start) : 0;
    u64 origin = row * op.len + start;
#define PLACE (lane + i * width)
#define SPREAD tile[PADDED((gral_thread() - lane) * SCAN_ITEMS + PLACE)]
#define OWN tile[PADDED(gral_thread() * SCAN_ITEMS) + i]
    Term values[SCAN_ITEMS], sum = 0, total;
    LOAD_TERMS(SCAN_ITEMS, values, x, op.type, origin + PLACE, PLACE < len)
    Term carried = y && len && start ? ends[team - 1] : 0;
    GRAL_UNROLL for (u32 i = 0; i < SCAN_ITEMS; i++) SPREAD = values[i];
    gral_barrier();
    GRAL_UNROLL for (u32 i = 0; i < SCAN_ITEMS; i++) values[i] = sum += OWN;
    Term before = sum_before(sum, width, scratch, &total);
    GRAL_UNROLL for (u32 i = 0; i < SCAN_ITEMS; i++) OWN = carried + (before + values[i]);
    gral_barrier();
    if (y) {
        GRAL_UNROLL for (u32 i = 0; i < SCAN_ITEMS; i++) values[i] = SPREAD;
        STORE_TERMS(SCAN_ITEMS, values, y, op.type, origin + PLACE, PLACE < len)
    } else if (len && lane == 0) {
        ends[team] = total;
    }
}

// For other axes, and very short rows. A thread walks one segment of one line.
GRAL_KERNEL(scan_columns, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), GRAL_BUFFER(Term, ends), Scan op) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_BIND(Term, ends);
    GRAL_FOR_EACH(item, op.count) {
        u64 inner = op.inner.value, run = gral_divide(item, op.inner), outer = gral_divide(run, op.segments);
        u64 start = (run - outer * op.segments.value) * op.segment_len, end = GRAL_MIN(start + op.segment_len, op.len);
        u64 origin = outer * op.len * inner + (item - run * inner);
        Term sum = y && start ? ends[item - inner] : 0;
#if FLOATS
        float lost = 0;
#endif
        GRAL_NO_UNROLL for (u64 step = start; step < end; step += SCAN_ITEMS) {
            Term values[SCAN_ITEMS];
            LOAD_TERMS(SCAN_ITEMS, values, x, op.type, origin + (step + i) * inner, step + i < end)
            GRAL_UNROLL for (u32 i = 0; i < SCAN_ITEMS; i++) {
#if FLOATS
                add_compensated(&sum, &lost, values[i]);
#else
                sum += values[i];
#endif
                values[i] = sum;
            }
            if (y) STORE_TERMS(SCAN_ITEMS, values, y, op.type, origin + (step + i) * inner, step + i < end)
        }
        if (!y) ends[item] = sum;
    }
}
