// Running sums across a team of `width` neighbouring threads, a power of two that divides the group's size.
//
// DEFINE_TEAM_SCAN defines a function that every thread of the group calls, with the scratch of GRAL_REDUCE_SCRATCH. It
// gives the sum of the values of the team's earlier threads, and stores the whole team's in `total`.

#if GRAL_HAS_SHUFFLES

#define DEFINE_TEAM_SCAN(name, type)                                                  \
    GRAL_FN type name(type value, u32 width, GRAL_LOCAL u64* scratch, type* total) {  \
        u32 lane = gral_thread() % GRAL_WARP, place = lane & (width - 1);             \
        GRAL_UNROLL for (u32 step = 1; step < GRAL_WARP; step *= 2) {                 \
            type other = gral_shuffle(value, (lane - step) % GRAL_WARP);              \
            if (place >= step) value += other;                                        \
        }                                                                             \
        type before = gral_shuffle(value, (lane - 1) % GRAL_WARP), earlier = 0;       \
        if (place == 0) before = 0;                                                   \
        *total = gral_shuffle(value, (lane | (width - 1)) % GRAL_WARP);               \
        if (width <= GRAL_WARP) return before;                                        \
        GRAL_LOCAL type* slots = (GRAL_LOCAL type*)scratch;                           \
        u32 own = gral_thread() / GRAL_WARP, first = (gral_thread() & ~(width - 1)) / GRAL_WARP; \
        if (lane == 0) slots[own] = *total;                                           \
        gral_barrier();                                                               \
        *total = 0;                                                                   \
        for (u32 warp = first; warp < first + width / GRAL_WARP; warp++) {            \
            if (warp == own) earlier = *total;                                        \
            *total += slots[warp];                                                    \
        }                                                                             \
        gral_barrier();                                                               \
        return earlier + before;                                                      \
    }

#else

// Runs of 16 threads stand in for warps.
#define DEFINE_TEAM_SCAN(name, type)                                                  \
    GRAL_FN type name(type value, u32 width, GRAL_LOCAL u64* scratch, type* total) {  \
        GRAL_LOCAL type* slots = (GRAL_LOCAL type*)scratch;                           \
        u32 run = GRAL_MIN(width, 16u), own = gral_thread() & ~(run - 1), first = gral_thread() & ~(width - 1); \
        slots[gral_thread()] = value;                                                 \
        gral_barrier();                                                               \
        if (gral_thread() == own) {                                                   \
            for (u32 i = own + 1; i < own + run; i++) slots[i] += slots[i - 1];       \
        }                                                                             \
        gral_barrier();                                                               \
        type before = gral_thread() == own ? 0 : slots[gral_thread() - 1], earlier = 0, sum = 0; \
        for (u32 start = first; start < first + width; start += run) {                \
            if (start == own) earlier = sum;                                          \
            sum += slots[start + run - 1];                                            \
        }                                                                             \
        gral_barrier();                                                               \
        *total = sum;                                                                 \
        return earlier + before;                                                      \
    }

#endif
