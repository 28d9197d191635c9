// Copies to shared memory on AMD's cards. They pass through registers, and have arrived when they return.

GRAL_FN const u8* shared_address(const void* place) { return (const u8*)place; }

template <u32 BYTES> GRAL_FN const u8* advanced(const u8* place, u32 count) { return place + (u64)count * BYTES; }

static __device__ gral_u32x4 ZEROS;

// Gives 4, 8 or 16 bytes, or else zeros. A branch around each load would make it wait for the one before.
template <u32 BYTES> GRAL_FN gral_chunk load_or_clear(const u8* from, bool loads) {
    from = loads ? from : (const u8*)&ZEROS;
    if (BYTES == 16) return gral_load_chunk(from, 0);
    if (BYTES == 4) return {{*(const u32*)from}};
    const gral_u32x2 words = *(const gral_u32x2*)from;
    return {{words.x, words.y}};
}

template <u32 BYTES> GRAL_FN void copy_or_clear_async(const u8* to, const u8* from, bool copies) {
    const gral_chunk chunk = load_or_clear<BYTES>(from, copies);
    if (BYTES == 16) gral_store_chunk((u8*)to, 0, chunk);
    else if (BYTES == 8) *(gral_u32x2*)to = {chunk.words[0], chunk.words[1]};
    else *(u32*)to = chunk.words[0];
}

GRAL_FN void copy_chunk_async(u8* to, const u8* from) { gral_store_chunk(to, 0, gral_load_chunk(from, 0)); }

GRAL_FN void await_copies() {}
GRAL_FN void commit_copies() {}
GRAL_FN void await_all_but_last_batch() {}
