// y = relu(sum + bias + residual) in one pass, after a vendor's convolution. The three images have one dense layout, in
// which a channel lasts `pixels` elements: 1 if channels come last. Each thread has 16 bytes, and memory bounds it.

GRAL_FN void load_lanes(const GRAL_GLOBAL u8* data, u64 chunk, u32 count, u32 whole, u32 type, float* values) {
    if (whole) {
        gral_unpack(gral_load_chunk(data, chunk), type, values);
        return;
    }
    GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
        if (i < count) values[i] = gral_load(data, chunk * GRAL_LANES(type) + i, type);
    }
}

GRAL_KERNEL(conv_epilogue, 256)(GRAL_BUFFER(const u8, sum), GRAL_BUFFER(const u8, bias), GRAL_BUFFER(const u8, residual),
                                GRAL_BUFFER(u8, y), u64 len, gral_divisor pixels, gral_divisor channels,
                                gral_float_type type, u32 relu, u32 aligned) {
    GRAL_START();
    GRAL_BIND(const u8, sum);
    GRAL_BIND(const u8, bias);
    GRAL_BIND(const u8, residual);
    GRAL_BIND(u8, y);
    u32 lanes = GRAL_LANES(type);
    u64 chunks = type == GRAL_F32 ? (len + 3) / 4 : (len + 7) / 8;
    GRAL_FOR_EACH(chunk, chunks) {
        u64 first = chunk * lanes;
        u32 count = (u32)GRAL_MIN((u64)lanes, len - first), whole = aligned && count == lanes;
        float values[8] = {0}, added[8] = {0};
        load_lanes(sum, chunk, count, whole, type, values);
        if (residual) load_lanes(residual, chunk, count, whole, type, added);

        u64 plane = gral_divide(first, pixels), pixel = first - plane * pixels.value;
        u64 channel = plane - gral_divide(plane, channels) * channels.value;
        GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
            if (i >= lanes) break;
            float value = values[i] + (bias ? gral_load(bias, channel, type) : 0.0f) + added[i];
            values[i] = relu && value < 0.0f ? 0.0f : value;
            if (++pixel == pixels.value) {
                pixel = 0;
                channel = channel + 1 == channels.value ? 0 : channel + 1;
            }
        }

        if (whole) {
            gral_store_chunk(y, chunk, gral_pack(values, type));
            continue;
        }
        GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
            if (i < count) gral_store(y, first + i, type, values[i]);
        }
    }
}
