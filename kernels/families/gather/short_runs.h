// `index_select` where the runs that the indices pick are short, or not whole chunks. An element has at most 4 bytes.
//
// A group takes a span of the output's elements, whatever runs those belong to. Each load waits for an index, so the
// speed goes with the loads in flight. The indices go through shared memory, which leaves the registers to those.
//
// Each SPAN_BAND threads have a stretch of the span, so that a thread's SPAN_ITEMS elements are a constant distance apart.

#include "params.h"
#include "access.h"

#define RUN (gral_thread() + i * gral_group_size())
// In place of the origin of a run that is out of range, whose elements are zeros. No origin has such a high word.
#define NO_RUN ((u64)1 << 63)

// For each of `runs`, what to add to the byte of an element in the span to get its byte in the table. The span starts
// `lead` elements into the first.
GRAL_FN void find_origins(GRAL_LOCAL u64* origins, const GRAL_GLOBAL u8* indices, GRAL_GLOBAL u32* fault, u64 first_run,
                          u64 lead, u32 runs, Spans op) {
    u64 first_outer = gral_divide(first_run, op.count), first_entry = first_run - first_outer * op.count.value;
    u64 found[SPAN_INDICES];
#define ENTRY (first_entry + RUN)
#define OUTER (ENTRY >> 31 ? ENTRY >= op.count.value : gral_divide_small((u32)ENTRY, op.count))
    LOAD_EACH_WIDE(SPAN_INDICES, found, indices, op.index_size, ENTRY - OUTER * op.count.value, RUN < runs)
    GRAL_UNROLL for (u32 i = 0; i < SPAN_INDICES && RUN < runs; i++) {
        u64 source = (first_outer + OUTER) * op.table_len + found[i];
        origins[RUN] = found[i] < op.limit ? ((source - RUN) * op.len.value + lead) * op.size : NO_RUN;
        if (found[i] >= op.limit) *fault = 1;
    }
}

// Loads all of the thread's elements, and then stores them.
#define MOVE_EACH(size)                                                                                        \
    {                                                                                                          \
        u32 bits[SPAN_ITEMS];                                                                                  \
        GRAL_UNROLL for (u32 i = 0; i < SPAN_ITEMS; i++) {                                                     \
            u64 origin = origins[gral_mul_hi(GRAL_MIN(twice + 2 * i * SPAN_BAND, twice_last), op.reciprocal)]; \
            u32 is_wanted = (i * SPAN_BAND < left) & (origin >> 32 != NO_RUN >> 32);                           \
            bits[i] = is_wanted ? (u32)gral_load_bits(x + origin, i * SPAN_BAND, size) : 0;                    \
        }                                                                                                      \
        STORE_EACH(SPAN_ITEMS, bits, y, size, i * SPAN_BAND, i * SPAN_BAND < left)                             \
    }

GRAL_KERNEL_RESIDENT(select_spans, SPAN_GROUP, 12)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x),
                                                   GRAL_BUFFER(const u8, indices), GRAL_BUFFER(u32, fault), Spans op) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, indices);
    GRAL_BIND(u32, fault);
    GRAL_SHARED(u64, origins, SPAN_GROUP * SPAN_INDICES);
    u64 first = GRAL_MIN(flat_group() * op.span, op.elements), first_run = gral_divide(first, op.len);
    u64 lead = first - first_run * op.len.value;
    // Runs that are longer than the span are counted as if the first lost its start and the second its end.
    u32 len = (u32)GRAL_MIN(op.len.value, (u64)op.span), skipped = len - (u32)GRAL_MIN(op.len.value - lead, (u64)len);
    u32 count = (u32)GRAL_MIN(op.elements - first, (u64)op.span);
    u32 runs = gral_mul_hi(2 * (skipped + count + len - 1), op.reciprocal);

    if (gral_thread() < runs) find_origins(origins, indices, fault, first_run, lead, runs, op);
    gral_barrier();

    u32 own = gral_thread() / SPAN_BAND * SPAN_BAND * SPAN_ITEMS + gral_thread() % SPAN_BAND;
    if (own >= count) return;
    u32 left = count - own, twice = 2 * (skipped + own), twice_last = 2 * (skipped + count - 1);
    x += own * op.size;
    y += (first + own) * op.size;
    if (op.size == 4) MOVE_EACH(4) else if (op.size == 2) MOVE_EACH(2) else MOVE_EACH(1)
}
