// Reads the choices of an expert product.

// The expert of a choice, or `count` if it names none. An index has `words` words, and `count` is below 2^31.
GRAL_FN u32 expert_of(const GRAL_GLOBAL u32* experts, u32 words, u32 choice, u32 count) {
    u32 low = experts[choice * words], high = words == 2 ? experts[choice * 2 + 1] : 0;
    return high ? count : GRAL_MIN(low, count);
}
