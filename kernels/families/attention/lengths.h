// Which keys a query sees, and the arithmetic that the attention kernels share.

#include "params.h"

// The lowest finite float. A running maximum starts here, so that a score of minus infinity weighs 0 and not NaN.
#define ATTENTION_LOWEST gral_bits_float(0xFF7FFFFFu)

GRAL_FN u64 attention_offset(HeadStrides strides, u64 batch, u64 token, u64 head) {
    return batch * strides.batch + token * strides.token + head * strides.head;
}

// The keys of a sequence, which may be out of range. A negative length becomes a huge one.
GRAL_FN u64 attention_length(Attention layout, const GRAL_GLOBAL u8* lengths, u64 batch) {
    if (!layout.has_lengths) return layout.capacity;
    return (u64)gral_load_integer(lengths, batch * layout.length_stride, layout.length_type);
}

// How many keys a query sees.
GRAL_FN u64 attention_visible(Attention layout, u64 length, u64 token) {
    u64 later = layout.causal ? layout.tokens - 1 - token : 0;
    return length > layout.capacity || length < later ? 0 : length - later;
}

GRAL_FN float attention_exp(float x) { return gral_fast_exp2(x * GRAL_LOG2_E); }
