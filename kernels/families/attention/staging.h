// Copies rows of q, k or v to shared memory, for the kernels with many queries. 128 threads take a block.
//
// A block is panels of 64 columns. In a panel a row has 128 bytes, and its chunks are permuted by the row's number, so
// that the same chunk of eight rows lies in different banks. Hopper's tensor cores call this the 128-byte swizzle.

#include "async_copy.h"
#include "mma/fragment.h"
#include "task.h"

// The threads of a group with as many warps as PREFILL_GROUP makes of 32 lanes.
#define STAGING_GROUP (PREFILL_GROUP / 32 * GRAL_WARP)
#define PANEL 64
#define staged_at(rows, row, octet) ((octet) / 8 * ((rows) * 128) + (row) * 128 + (((octet) ^ (row)) % 8) * 16)

// The row of a block whose place a thread must find. Eight neighbouring threads then share eight rows.
#define staging_row() (gral_thread() % 128 / 8 + gral_thread() % 8 * 16)

// Starts copying rows of `octets` octets, with zeros after them and for a row at NO_OCTET. FP8 is widened on the way.
#ifdef GRAL_CUDA
template <u32 ROWS, u32 WIDTH, u32 TYPE> GRAL_FN void stage_block(u8* block, const u8* data, u32 place, u32 octets) {
    const u32 own = gral_thread() % 8, first_row = gral_thread() % 128 / 8;
    block += staged_at(ROWS, first_row, own);
    data += own * 8 * GRAL_SIZE(TYPE);
    gral_chunk narrow[ROWS / 16][WIDTH / PANEL];
    GRAL_UNROLL for (u32 i = 0; i < ROWS / 16; i++) {
        const u32 found = __shfl_sync(~0u, place, i, 8);
        const u8* row = advanced<8 * GRAL_SIZE(TYPE)>(data, found);
        GRAL_UNROLL for (u32 panel = 0; panel < WIDTH / PANEL; panel++) {
            const bool is_real = found != NO_OCTET && 8 * panel + own < octets;
            if (TYPE == GRAL_F8E4M3) narrow[i][panel] = is_real ? load_quad(row, 8 * panel, 2) : zero_chunk();
            else copy_or_clear_async<16>(shared_address(block) + staged_at(ROWS, 16 * i, 8 * panel), row + 128 * panel,
                                         is_real);
        }
    }
    GRAL_UNROLL for (u32 i = 0; TYPE == GRAL_F8E4M3 && i < ROWS / 16 * (WIDTH / PANEL); i++) {
        const u32 row = i % (ROWS / 16), panel = i / (ROWS / 16);
        gral_store_chunk(block + staged_at(ROWS, 16 * row, 8 * panel), 0, widen_octet(narrow[row][panel]));
    }
}
#else
template <u32 ROWS, u32 WIDTH, u32 TYPE> GRAL_FN void stage_block(u8* block, const u8* data, u32 place, u32 octets) {
    // Four warps of 64 are two teams of 128 threads, which take 16 rows of a panel by turns.
    constexpr u32 TEAMS = GRAL_WARP / 32, PANELS = WIDTH / PANEL, TURNS = ROWS / 16 * PANELS / TEAMS;
    const u32 own = gral_thread() % 8, team = gral_thread() / 128 % TEAMS;
    gral_chunk loaded[TURNS];
    GRAL_UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
        const u32 piece = turn * TEAMS + team, found = shuffle_within(place, piece / PANELS, 8);
        const u32 octet = piece % PANELS * 8 + own;
        const u8* from = advanced<8 * GRAL_SIZE(TYPE)>(data + octet * 8 * GRAL_SIZE(TYPE), found);
        loaded[turn] = load_or_clear<8 * GRAL_SIZE(TYPE)>(from, found != NO_OCTET && octet < octets);
    }
    block += staged_at(ROWS, gral_thread() % 128 / 8, own);
    GRAL_UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
        const u32 piece = turn * TEAMS + team;
        gral_store_chunk(block + staged_at(ROWS, piece / PANELS * 16, piece % PANELS * 8), 0,
                         TYPE == GRAL_F8E4M3 ? widen_octet(loaded[turn]) : loaded[turn]);
    }
}
#endif

template <u32 ROWS, u32 WIDTH>
GRAL_FN void stage_queries(u8* block, const Tensors& t, const Attention& op, const Task& task) {
    const Row row = row_of(&op, &task, staging_row());
    const u32 place = octet_at(op.q, task.sequence, task.start + row.token, row.head);
    stage_block<ROWS, WIDTH, MMA_TYPE>(block, t.q, (Index)staging_row() < task.rows ? place : NO_OCTET,
                                       (u32)op.dim / 8);
}

// The places that a thread must find for the block of KEYS keys from `first` on.
template <u32 KEYS> GRAL_FN Places find_block(const Tensors& t, const Attention& op, const Task& task, Index first) {
    const Index key = first + staging_row();
    return find_octets(t, op, task.sequence, task.kv_head, key, staging_row() < KEYS && key < task.keys.end);
}
