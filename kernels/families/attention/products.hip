// A warp's products with blocks that staging.h copied, on AMD's matrix cores.

#define FOR_EACH_LEVEL GRAL_UNROLL for (u32 level = 0; level < STACK; level++)

// c += a * b^T, over WIDTH columns. These are the warp's rows among ROWS, and a block.
template <u32 WIDTH, u32 ROWS, u32 STACK, u32 COUNT>
GRAL_FN void score_block(Fragment (&c)[STACK][COUNT], const u8* a, const u8* b) {
    GRAL_UNROLL for (u32 step = 0; step < WIDTH / 8; step += LINE_LANES) {
        auto read = [&](const u8* rows, u32 count, u32 row) {
            return octet_of(gral_load_chunk(rows + step / 8 * count * 128 + staged_at(0, row, step % 8 + line_lane()), 0));
        };
        Octet left[STACK];
        FOR_EACH_LEVEL left[level] = read(a + level * 2048, ROWS, fragment_row(0));
        GRAL_UNROLL for (u32 n = 0; n < COUNT; n++) {
            const Octet right = read(b + n * 2048, 16 * COUNT, right_line());
            FOR_EACH_LEVEL multiply<MMA_TYPE>(c[level][n].values, left[level], right);
        }
        end_step();
    }
}

// Adds the rows of a block, times their weights, to the sums.
template <u32 STACK, u32 ACROSS, u32 COUNT>
GRAL_FN void weigh_block(Fragment (&sums)[STACK][ACROSS], const Fragment (&weights)[STACK][COUNT], const u8* block) {
    weigh_rows<MMA_TYPE, STACK>(sums, weights, [&](u32 row, u32 panel) {
        const u32 own = staged_at(0, fragment_column(0) + row % 16, right_line() / 2);
        return load_quad(block + staged_at(16 * COUNT, row / 16 * 16, 8 * panel) + own, right_line() % 2, 2);
    });
}
