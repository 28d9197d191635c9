// Turns a group of numbers in FORMAT into bf16 weights, two at a time, with a mask and one fused multiply-add.
//
// A byte alone in 16 bits is already a bf16: the subnormal numbers and those of the lowest exponent are evenly spaced,
// so it stands for itself times 2^-133. The numbers are made unsigned for that, and the addition takes the offset away.

constexpr u32 BITS = !QUANT_HAS_NIBBLES(FORMAT)                     ? 8
                     : FORMAT == QUANT_Q4_0 || FORMAT == QUANT_Q4_K ? 4
                     : FORMAT == QUANT_Q6_K                         ? 6
                                                                    : 5;

GRAL_FN u32 pair_of(float value) { return gral_floats_to_bf16x2(value, value); }

GRAL_FN u32 pair_fma(u32 a, u32 b, u32 c) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

struct decoder {
    static constexpr u32 BOTH = 0x10001, MINUS_ZERO = 0x8000 * BOTH;
    // Scales that come from an f16 are below 2^23, so GAIN cannot overflow them. Those that are f32 take a second step.
    static constexpr bool WIDE_SCALE = FORMAT == QUANT_Q8_0_F32;
    static constexpr float GAIN = WIDE_SCALE ? 0x1p127f : 0x1p104f;
    // What comes out for a weight of 1.
    static constexpr float UNIT = GAIN * 0x1p-126f * 0x1p-7f;

    const gral_chunk* numbers;
    quant_side side;
    // For each half of the group, except that with 4 bits the second step is for the low nibbles.
    u32 steps[2], zeros[2];

    static __device__ decoder of(const gral_chunk* numbers, quant_side side) {
        const quant_factors factors = quant_decode_factors(side, FORMAT);
        decoder made = {numbers, side};
        GRAL_UNROLL for (u32 i = 0; i < 2; i++) {
            made.steps[i] = pair_of(WIDE_SCALE ? GAIN : factors.scales[i] * GAIN);
            const u32 bias = QUANT_HAS_BIAS(FORMAT) ? pair_of(factors.bias * UNIT) : MINUS_ZERO;
            // Less 128 of the steps as they were rounded, so that the error is least in the middle of the range.
            made.zeros[i] = pair_fma(made.steps[i], 0x8080 * BOTH, bias);
        }
        if (BITS == 4) made.steps[1] = pair_fma(made.steps[0], 0x4180 * BOTH, MINUS_ZERO);
        return made;
    }

    // Numbers 0 and 2 of a quad, or with `odd` 1 and 3.
    __device__ u32 pair(u32 quad, u32 odd) const {
        u32 bytes = BITS == 8 ? numbers[quad / 4].words[quad % 4] : numbers[0].words[quad / 2];
        if (BITS == 5 || BITS == 6) {
            // The high nibbles of the first and the low ones of the second. The mask below drops the stray bits.
            bytes = quad % 2 ? bytes << 4 : bytes;
            asm("lop3.b32 %0, %0, %1, 0xF0F0F0F0, 0xE4;" : "+r"(bytes) : "r"(quant_extras_of(side, FORMAT, quad)));
        }
        const u32 low = BITS == 4 ? quad % 2 : 0, half = BITS == 6 ? quad / 4 : 0;
        const u32 mask = (0xFF00 >> BITS & 0xFF) >> 4 * low, sign = 0x80 >> 4 * low;
        bytes >>= 8 * odd;
        // (bytes & mask) ^ sign, which the compiler would make two instructions.
        asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(bytes) : "r"(mask * BOTH), "r"(sign * BOTH));
        const u32 weights = pair_fma(bytes, steps[low + half], zeros[half]);
        return WIDE_SCALE ? pair_fma(weights, pair_of(gral_bits_float(side.scale)), MINUS_ZERO) : weights;
    }
};
