// Makes one tensor map both ways, from the driver's arrays and from a memref with an offset. It needs compute
// capability 9.0.
//
// prints: both forms give one map
// prints: a second request takes no more memory
// prints: another tile gives another map
// complains: mgpuTensorMapEncodeTiledMemref: cuTensorMapEncodeTiled failed
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

void *mgpuMemAlloc(uint64_t bytes, void *stream, bool host_shared);
void mgpuMemFree(void *address, void *stream);
void mgpuMemcpy(void *to, void *from, size_t bytes, void *stream);
void mgpuStreamSynchronize(void *stream);
void mgpuTensorMapEncodeTiled(void *map, int type, uint32_t rank, void *address, const uint64_t *sizes,
                              const uint64_t *strides, const uint32_t *tile, const uint32_t *steps, int interleave,
                              int swizzle, int promotion, int fill);
void *mgpuTensorMapEncodeTiledMemref(int64_t rank, void *descriptor, int type, int interleave, int swizzle,
                                     int promotion, int fill, int64_t *tile);

// The driver's codes.
enum { FLOAT32 = 7, SWIZZLE_64B = 2, PROMOTION_256B = 3, FILL_NAN = 1 };

static void *map_of(float *matrix, int64_t tile_rows) {
    struct {
        float *allocated, *aligned;
        int64_t offset, sizes[2], strides[2];
    } memref = {matrix, matrix, 64, {15, 40}, {64, 1}};
    int64_t tile[] = {tile_rows, 16};
    return mgpuTensorMapEncodeTiledMemref(2, &memref, FLOAT32, 0, SWIZZLE_64B, PROMOTION_256B, FILL_NAN, tile);
}

static bool holds(void *map, const char *expected) {
    char found[128];
    mgpuMemcpy(found, map, sizeof found, NULL);
    mgpuStreamSynchronize(NULL);
    // The driver may leave the second half of a map unwritten.
    return memcmp(found, expected, 64) == 0;
}

int main(void) {
    static char direct[128];
    float *matrix = mgpuMemAlloc(16 * 64 * sizeof(float), NULL, false);
    mgpuTensorMapEncodeTiled(direct, FLOAT32, 2, matrix + 64, (uint64_t[]){40, 15}, (uint64_t[]){256},
                             (uint32_t[]){16, 4}, (uint32_t[]){1, 1}, 0, SWIZZLE_64B, PROMOTION_256B, FILL_NAN);
    void *map = map_of(matrix, 4);
    if (!map) return 0;
    if (holds(map, direct)) puts("both forms give one map");

    mgpuMemFree(map, NULL);
    void *other = map_of(matrix, 8);
    if (map_of(matrix, 4) == map && holds(map, direct)) puts("a second request takes no more memory");
    if (other && !holds(other, direct)) puts("another tile gives another map");
    // A tile has at most 256 rows.
    return map_of(matrix, 1000) != NULL;
}
