/* The interface between gral and a backend in a shared library.
 *
 * The functions are the methods of the traits in `gral::backend`, and keep their contracts. In short: gral has checked
 * every argument, orders streams by events, and keeps memory alive until its work is over. Any function may be called
 * from any thread, but only one thread at a time queues on a stream. Nothing may unwind out of a function.
 *
 * A function that returns a `gral_status` gives GRAL_OK, or one of the GRAL_STATUS_ codes after filling in the error.
 */

#ifndef GRAL_PLUGIN_H
#define GRAL_PLUGIN_H

#include "gral_ops.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Changes only when old plugins cannot work any more. Otherwise structs grow at their end. */
#define GRAL_PLUGIN_ABI 1

#define GRAL_OK 0

/* Zeroed before each call. */
typedef struct {
    uint64_t has_vendor_code;
    int64_t vendor_code;
    char message[512]; /* UTF-8, ended by a NUL unless it is full */
} gral_error;

/* Zeroed before `open`, but for `size`: write nothing beyond that many bytes. */
typedef struct {
    uint64_t size;
    char name[128];
    char architecture[64];
    char driver[64];
    gral_device_kind kind;
    uint64_t memory_bytes;
    uint64_t max_allocation_bytes;
    uint64_t cache_bytes;
    uint64_t local_memory_bytes;
    uint64_t compute_units;
    uint64_t warp_size;
    uint64_t max_group_size;
    uint64_t shares_host_memory;
    uint64_t pinned_memory;
    uint64_t managed_memory;
} gral_properties;

typedef struct {
    uint64_t handle; /* comes back in each gral_memory */
    void *host;      /* aligned to 64 bytes; null if the host cannot reach it, which only device memory may be */
} gral_block;

/* What comes with an op. It is valid until `execute` returns, on that thread. */
typedef struct {
    uint64_t size;
    /* One uint32_t on the device. An op that meets an index out of range stores 1 there, and reads zeros. After it
     * come 63 more, for the op's own use, which hold 0 when it starts and must again when it ends. */
    gral_memory fault;
    /* Device memory for this op alone, aligned to 256 bytes. Pass `context`. */
    gral_status (*scratch)(void *context, uint64_t bytes, gral_memory *memory, gral_error *error);
    void *context;
} gral_call;

typedef struct {
    uint32_t abi;      /* GRAL_PLUGIN_ABI */
    uint32_t contract; /* the version of the backend contract that it was written against: 1 */
    uint64_t size;     /* sizeof(gral_plugin) */
    const char *name;  /* of a-z, 0-9, '-' and '_' */
    void *backend;     /* passed to the functions that have a `backend` */

    gral_status (*device_count)(void *backend, uint64_t *count, gral_error *error);
    gral_status (*open)(void *backend, uint64_t index, void **device, gral_properties *properties, gral_error *error);
    void (*close)(void *device);

    /* The memory is aligned to 256 bytes, and holds zeros. */
    gral_status (*allocate)(void *device, gral_memory_kind kind, uint64_t bytes, gral_block *block, gral_error *error);
    void (*deallocate)(void *device, gral_memory_kind kind, uint64_t bytes, gral_block block);

    gral_status (*stream_create)(void *device, void **stream, gral_error *error);
    void (*stream_destroy)(void *stream);
    gral_status (*synchronize)(void *stream, gral_error *error);

    /* Host memory stays valid until the copy is done. */
    gral_status (*write_async)(void *stream, gral_memory to, const void *from, uint64_t bytes, gral_error *error);
    gral_status (*read_async)(void *stream, void *to, gral_memory from, uint64_t bytes, gral_error *error);
    gral_status (*copy)(void *stream, gral_memory to, gral_memory from, uint64_t bytes, gral_error *error);
    gral_status (*set)(void *stream, gral_memory to, uint8_t value, uint64_t bytes, gral_error *error);

    /* The functions from here on may be null. */

    /* Queues an op and sets `*done` to 1, or declines it by leaving `*done` and the outputs alone. gral splits up a
     * fused op that is declined, and reports any other as unsupported. */
    gral_status (*execute)(void *stream, const gral_op *op, const gral_call *call, uint64_t *done, gral_error *error);

    /* All six or none. Without them, gral synchronizes a stream where it needs an event. */
    gral_status (*record)(void *stream, uint64_t timed, void **event, gral_error *error);
    gral_status (*wait)(void *stream, void *event, gral_error *error);
    gral_status (*event_query)(void *event, uint64_t *done, gral_error *error);
    gral_status (*event_synchronize)(void *event, gral_error *error);
    gral_status (*event_elapsed)(void *start, void *end, uint64_t *nanoseconds, gral_error *error);
    void (*event_destroy)(void *event);

    /* Is done with `from` when it returns. Without it, gral calls `write_async` and `synchronize`. */
    gral_status (*write)(void *stream, gral_memory to, const void *from, uint64_t bytes, gral_error *error);

    /* Leaves `*bytes` alone if it does not know. */
    gral_status (*free_memory)(void *device, uint64_t *bytes, gral_error *error);

    /* Called with `begin` 1 before the host uses pinned or managed memory, and with 0 afterwards. */
    gral_status (*host_access)(void *device, uint64_t begin, gral_memory_kind kind, uint64_t bytes, gral_block block,
                               gral_error *error);

    /* Both or neither. They rearrange each row of a weight matrix on the host, into what the ops read. */
    gral_status (*packed_row_bytes)(void *stream, gral_format format, uint64_t cols, uint64_t *bytes, gral_error *error);
    gral_status (*pack_row)(void *stream, gral_format format, const void *row, uint64_t row_bytes, void *packed,
                            uint64_t packed_bytes, gral_error *error);

    /* Gives the device and the kind of the memory that an address is in, or leaves both alone. It must not follow the
     * address. Without it, gral knows only the blocks that have a host address. */
    gral_status (*locate)(void *backend, uint64_t address, uint64_t *index, gral_memory_kind *kind, gral_error *error);
} gral_plugin;

/* The one symbol that a plugin exports. The table lasts as long as the process. Null means failure. */
#ifdef _WIN32
__declspec(dllexport)
#else
__attribute__((visibility("default")))
#endif
const gral_plugin *gral_plugin_entry(gral_error *error);

#ifdef __cplusplus
}
#endif

#endif
