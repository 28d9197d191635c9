// `index_select` and `take_along` on many small tables, such as the rows of a matrix. An element has at most 4 bytes.
//
// A group copies whole tables to shared memory, where scattered reads are cheap. It then writes the results of
// `abreast` tables at a time. A thread has the same places in each such round, so it reads their indices only once.

typedef struct {
    u64 count;
    // The elements of a table's result, and of a run.
    gral_divisor result, run;
    // A table's runs, and the tables of a group and of a round.
    u32 len, height, abreast;
    // Whether each element has its own index. Then a group has one round.
    u32 is_along;
    // `skew` is the place in a chunk at which the first table starts.
    u32 skew, size, index_size, unused;
} Tables;

#define CHUNK (first + i * gral_group_size())
// Each BAND threads have a stretch of a round, so that a thread's ITEMS elements are a constant distance apart.
#define ITEM (first + i * BAND)
#define NO_SOURCE 0xffffffffu

// Both addresses are `skew` bytes into a chunk. The thread must await the copies.
GRAL_FN void stage_tables(GRAL_LOCAL u8* staged, const GRAL_GLOBAL u8* x, u32 bytes, u32 skew) {
    u32 head = GRAL_MIN(-skew % 16, bytes), chunks = (bytes - head) / 16;
#if HAS_BACKGROUND_COPIES
    for (u32 chunk = gral_thread(); chunk < chunks; chunk += gral_group_size()) {
        stage_chunk(staged + head + 16 * chunk, x + head + 16 * chunk);
    }
#else
    GRAL_NO_UNROLL for (u32 first = gral_thread(); first < chunks; first += ITEMS * gral_group_size()) {
        gral_u32x4 held[ITEMS];
        GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) {
            if (CHUNK < chunks) held[i] = ((const GRAL_GLOBAL gral_u32x4*)(x + head))[CHUNK];
        }
        GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) {
            if (CHUNK < chunks) ((GRAL_LOCAL gral_u32x4*)(staged + head))[CHUNK] = held[i];
        }
    }
#endif
    GRAL_NO_UNROLL for (u32 edge = gral_thread(); edge < bytes - 16 * chunks; edge += gral_group_size()) {
        u32 byte = edge < head ? edge : edge + 16 * chunks;
        staged[byte] = x[byte];
    }
}

// For each of the thread's items among a round's `places`, the byte that it takes from the round's tables.
GRAL_FN void find_sources(u32* sources, const GRAL_GLOBAL u8* indices, GRAL_GLOBAL u32* fault, u32 first, u32 places,
                          Tables op) {
    u64 found[ITEMS];
    u32 run = (u32)op.run.value;
    // Long rows have too few rounds to pay for the divisions, and need none.
    if (op.abreast == 1 && run == 1) {
        i32 left = (i32)(places - first);
        LOAD_EACH_WIDE(ITEMS, found, indices + first * op.index_size, op.index_size, i * BAND, (i32)i * BAND < left)
        GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) sources[i] = 0;
    } else {
        u32 entries[ITEMS];
        GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) {
            u32 table = gral_divide_small(ITEM, op.result), place = ITEM - table * (u32)op.result.value;
            u32 entry = gral_divide_small(place, op.run);
            entries[i] = op.is_along ? ITEM : entry;
            sources[i] = ((table * op.len - entry) * run + place) * op.size;
        }
        LOAD_EACH_WIDE(ITEMS, found, indices, op.index_size, entries[i], ITEM < places)
    }
    u32 has_stray = 0;
    GRAL_UNROLL for (u32 i = 0; i < ITEMS; i++) {
        sources[i] = found[i] < op.len ? sources[i] + (u32)found[i] * (run * op.size) : NO_SOURCE;
        has_stray |= found[i] >= op.len;
    }
    if (has_stray) *fault = 1;
}

#define WRITE_ROUNDS(type)                                                                             \
    GRAL_NO_UNROLL for (u32 done = 0; done < height; done += op.abreast) {                             \
        u32 from = skew + done * table * sizeof(type), bits[ITEMS];                                    \
        i32 left = (i32)(GRAL_MIN(height - done, op.abreast) * result - first);                        \
        GRAL_UNROLL for (i32 i = 0; i < ITEMS; i++) {                                                  \
            u32 is_wanted = (i * BAND < left) & (sources[i] != NO_SOURCE);                             \
            bits[i] = is_wanted ? *(const GRAL_LOCAL type*)(staged + (from + sources[i])) : 0;         \
        }                                                                                              \
        GRAL_GLOBAL type* to = (GRAL_GLOBAL type*)y + (done * result + first);                         \
        GRAL_UNROLL for (i32 i = 0; i < ITEMS; i++) if (i * BAND < left) to[i * BAND] = (type)bits[i]; \
    }

// No group is as wide as MAX_GROUP, which limits the registers so that five of the usual width fit a multiprocessor.
GRAL_KERNEL_RESIDENT(select_tables, MAX_GROUP, RESIDENT)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x),
                                                         GRAL_BUFFER(const u8, indices), GRAL_BUFFER(u32, fault),
                                                         Tables op GRAL_DYNAMIC_SHARED_PARAMETER) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, indices);
    GRAL_BIND(u32, fault);
    GRAL_DYNAMIC_SHARED(u8, staged);
    u64 first_table = GRAL_MIN(flat_group() * op.height, op.count);
    u32 height = (u32)GRAL_MIN(op.count - first_table, (u64)op.height);
    u32 table = op.len * (u32)op.run.value, result = (u32)op.result.value;
    u64 origin = first_table * table * op.size;
    u32 skew = (op.skew + (u32)origin) % 16;
    stage_tables(staged + skew, x + origin, height * table * op.size, skew);

    y += first_table * result * op.size;
    if (op.is_along) indices += first_table * result * op.index_size;
    u32 first = gral_thread() / BAND * BAND * ITEMS + gral_thread() % BAND;
    u32 places = GRAL_MIN(height, op.abreast) * result, sources[ITEMS];
    find_sources(sources, indices, fault, first, places, op);
    await_staged();
    gral_barrier();
    GRAL_NO_UNROLL while (first < places) {
        if (op.size == 4) WRITE_ROUNDS(u32) else if (op.size == 2) WRITE_ROUNDS(u16) else WRITE_ROUNDS(u8)
        first += ITEMS * gral_group_size();
        if (first < places) find_sources(sources, indices, fault, first, places, op);
    }
}
