// The elementwise ops that involve integers: arithmetic, comparisons, selection, casts and 8-byte copies.

#include "params.h"
#include "layout.h"

GRAL_FN i64 widen(u64 bits, u32 type) { return type == GRAL_I32 ? (i64)(i32)bits : (i64)bits; }

// As Rust's `as`. C leaves a conversion out of range undefined, so none is made.
GRAL_FN i64 saturate_to(float value, u32 type) {
    i64 most = type == GRAL_U8    ? 255
               : type == GRAL_U32 ? 0xFFFFFFFF
               : type == GRAL_I32 ? 0x7FFFFFFF
                                  : 0x7FFFFFFFFFFFFFFF;
    i64 least = type == GRAL_I32 || type == GRAL_I64 ? -most - 1 : 0;
    if (value != value) return 0;
    return value >= (float)most ? most : value <= (float)least ? least : (i64)value;
}

GRAL_FN u64 cast(u64 bits, u32 from, u32 to) {
    if (GRAL_IS_FLOAT(from)) return (u64)saturate_to(gral_decode((u32)bits, from), to);
    return GRAL_IS_FLOAT(to) ? gral_encode((float)widen(bits, from), to) : (u64)widen(bits, from);
}

// The least i64 over -1 overflows, and wraps here.
GRAL_FN u64 divide(i64 a, i64 b) { return b == 0 ? 0 : b == -1 ? 0 - (u64)a : (u64)(a / b); }

#define ORDERING(a, b) ((a) < (b) ? LESS : (a) == (b) ? EQUAL : (a) > (b) ? GREATER : UNORDERED)
#define EACH(result)                                                        \
    GRAL_UNROLL for (u32 i = 0; i < INTEGER_ITEMS; i++) left[i] = (result); \
    break
#define A widen(left[i], op.a_type)
#define B widen(right[i], op.b_type)

GRAL_KERNEL(integer, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, a), GRAL_BUFFER(const u8, b),
                          GRAL_BUFFER(const u8, condition), IntegerOp op, Layout layout) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, a);
    GRAL_BIND(const u8, b);
    GRAL_BIND(const u8, condition);
    u32 first = first_item(INTEGER_ITEMS);
    if (first >= layout.count) return;
    Offsets offsets[INTEGER_ITEMS];
    LOCATE_EACH(INTEGER_ITEMS, offsets, layout, first, gral_group_size());
    u64 left[INTEGER_ITEMS], right[INTEGER_ITEMS];
    u32 chosen[INTEGER_ITEMS];
    GRAL_UNROLL for (u32 i = 0; i < INTEGER_ITEMS; i++) {
        left[i] = op.a;
        right[i] = op.b;
        chosen[i] = condition && ITEM_IS_LIVE ? condition[offsets[i].of[3]] : 0;
    }
    if (a) { LOAD_EACH_WIDE(INTEGER_ITEMS, left, a, GRAL_SIZE(op.a_type), offsets[i].of[1], ITEM_IS_LIVE) }
    if (b) { LOAD_EACH_WIDE(INTEGER_ITEMS, right, b, GRAL_SIZE(op.b_type), offsets[i].of[2], ITEM_IS_LIVE) }

    switch (op.code) {
        case INTEGER_COPY: break;
        case INTEGER_CAST: EACH(cast(left[i], op.a_type, op.y_type));
        case INTEGER_SELECT: EACH(chosen[i] ? left[i] : right[i]);
        case INTEGER_ADD: EACH(left[i] + right[i]);
        case INTEGER_SUB: EACH(left[i] - right[i]);
        case INTEGER_MUL: EACH(left[i] * right[i]);
        case INTEGER_DIV: EACH(divide(A, B));
        case INTEGER_MAXIMUM: EACH(A > B ? left[i] : right[i]);
        case INTEGER_MINIMUM: EACH(A < B ? left[i] : right[i]);
        case INTEGER_COMPARE:
            if (GRAL_IS_FLOAT(op.a_type)) {
                float a_values[INTEGER_ITEMS], b_values[INTEGER_ITEMS];
                DECODE_EACH(INTEGER_ITEMS, a_values, (u32)left, op.a_type)
                DECODE_EACH(INTEGER_ITEMS, b_values, (u32)right, op.b_type)
                EACH((ORDERING(a_values[i], b_values[i]) & op.orderings) != 0);
            }
            EACH((ORDERING(A, B) & op.orderings) != 0);
    }
    STORE_EACH_WIDE(INTEGER_ITEMS, left, y, GRAL_SIZE(op.y_type), offsets[i].of[0], ITEM_IS_LIVE)
}
