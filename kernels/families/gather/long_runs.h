// `index_select` where each index picks a long run of elements. A slice is one run of the output, moved as bits.

#include "params.h"
#include "tile.h"

GRAL_KERNEL(select_rows, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, indices),
                              GRAL_BUFFER(u32, fault), Lookup op, Slices slices) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, x);
    GRAL_BIND(const u8, indices);
    GRAL_BIND(u32, fault);
    Part part = find_part(slices);
    if (!part.len) return;
    u64 outer = gral_divide(part.slice, op.count);
    u64 index = gral_load_bits(indices, part.slice - outer * op.count.value, op.index_size);
    if (index >= op.limit) *fault = 1;
    GRAL_NO_UNROLL for (u64 start = 0; start < part.len; start += tile_len(part)) {
        Tile tile = tile_at(part, start), source = tile;
        if (index >= op.limit) source.runs = 0;
        put(y, part.origin, part, tile, fetch(x, (outer * op.table_len + index) * slices.len, part, source));
    }
}
