// A value and its place as one integer, so that threads find the greatest and its first place by one comparison.

// An integer that orders as the float does, with NaN highest.
GRAL_FN u32 rank_of(float value) {
    u32 bits = gral_float_bits(value);
    return value != value ? 0xFFFFFFFFu : bits >> 31 ? ~bits : bits | 0x80000000u;
}
GRAL_FN float value_of(u32 rank) { return gral_bits_float(rank >> 31 ? rank & 0x7FFFFFFFu : ~rank); }

// The lower place wins a tie. Where the place is wanted, the two zeros are equal.
GRAL_FN u64 candidate(float value, u32 place, u32 for_place) {
    return (u64)rank_of(for_place && value == 0 ? 0.0f : value) << 32 | ~place;
}

GRAL_FN u64 higher(u64 a, u64 b) { return GRAL_MAX(a, b); }
