// From an item's number to its place in each operand of an elementwise op. The planner splits an op until numbers and
// offsets fit 31 bits.

#include "layout_params.h"
#include "access.h"

typedef struct {
    u32 of[OPERANDS];
} Offsets;

#define AXES_OF(layout) ((u32)(sizeof(layout.axes) / sizeof(LayoutAxis)))

// Items `first`, `first + step` and so on. The axes are the outer loop, so that the test of the rank is shared.
#define LOCATE_EACH(items, offsets, layout, first, step)                                                           \
    {                                                                                                              \
        u32 rest[items];                                                                                           \
        GRAL_UNROLL for (u32 i = 0; i < (items); i++) {                                                            \
            rest[i] = (first) + i * (step);                                                                        \
            GRAL_UNROLL for (u32 o = 0; o < OPERANDS; o++) offsets[i].of[o] = 0;                                   \
        }                                                                                                          \
        GRAL_UNROLL for (u32 axis = 0; axis < AXES_OF(layout) - 1; axis++) {                                       \
            if (axis + 1 >= layout.rank) continue;                                                                 \
            GRAL_UNROLL for (u32 i = 0; i < (items); i++) rest[i] = peel(layout.axes[axis], rest[i], &offsets[i]); \
        }                                                                                                          \
        GRAL_UNROLL for (u32 i = 0; i < (items); i++) advance(layout.axes[AXES_OF(layout) - 1], rest[i], &offsets[i]); \
    }

GRAL_FN void advance(LayoutAxis axis, u32 entry, Offsets* offsets) {
    GRAL_UNROLL for (u32 o = 0; o < OPERANDS; o++) offsets->of[o] += entry * axis.strides[o];
}

// The slowest axis needs no division, and is always stored last, whatever the rank.
GRAL_FN u32 peel(LayoutAxis axis, u32 item, Offsets* offsets) {
    u32 rest = (gral_mul_hi(item, axis.multiplier) + item) >> axis.shift;
    advance(axis, item - rest * axis.len, offsets);
    return rest;
}

// A thread's items are a group's size apart, so that each access of a warp is to neighbours.
#define first_item(items) ((u32)flat_group() * (items) * gral_group_size() + gral_thread())
#define ITEM_IS_LIVE (first + i * gral_group_size() < layout.count)
