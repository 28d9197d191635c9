// What surrounds a convolution's sum, which is an implicit GEMM or a vendor's.

// Of Winograd's method: the side of a tile of outputs, and the products that it takes.
#define TILE_SIDE 4
#define PLANES 36

// An image, and how threads are spread over its tiles. A thread's number is also its place in a plane.
typedef struct {
    gral_divisor channels, tiles, tiles_down, tiles_across;
    u64 steps[4];
    i64 height, width, top, left;
    u64 channels_first;
} Tiling;
