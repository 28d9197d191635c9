// How a row of weights lies on a device. The planner's pack.rs writes it.
//
// Every quantized format becomes groups of 32 signed numbers, with value = scale * number + bias. A number is read as
// the top bits of a byte, so it needs no sign extension and goes straight into a dot product of bytes. A row is four
// planes, each an array over its groups, with the small ones first so that a prefetch of the row's start has them:
//
//   supers   for each 8 groups of a K format, its f16 factors: (d, dmin), or d alone for Q6_K
//   scales   for each group an f16, an f32, or in a K format two bytes: (scale, min), or a signed scale for each half
//   extras   for each group the bits below the top four: one word for 5-bit numbers, two for 6-bit ones
//   numbers  for each group 32 bytes, or the top four bits of each: word w has numbers 8w to 8w + 3 in its high
//            nibbles, and the next four in its low ones
//
// The scales and extras are aligned so that one load takes those of two groups, and zeros fill the gaps between planes.
// A row of plain floats is the last plane alone, padded with zeros to a multiple of 8 values.

// The numbers of a group, and of a K format's block.
#define GROUP_VALUES 32
#define SUPER_VALUES 256

// What scales a format's numbers: an f16 or an f32 for each group; a scale and a minimum for each group, times the
// block's two factors; or a signed byte for each half of a group, times the block's factor.
typedef enum { SCALES_F16, SCALES_F32, SCALES_WITH_MINIMUMS, SCALES_BYTES } Scales;

// With more than 8 bits the weights are plain floats of `plain_type`, and have no scales.
typedef struct {
    Scales scales;
    u32 bits;
    gral_float_type plain_type;
} Format;

// Offsets are bytes from the row's start.
typedef struct {
    u64 rows, cols, row_bytes, scales, extras, numbers;
} Planes;

// The arguments of the tuned products.
typedef struct {
    const u8 *weights, *x, *norm, *residual;
    u8* y;
    Planes layout;
    u64 x_stride, residual_stride, y_stride;
    u32 tokens;
    gral_float_type x_type, y_type;
    u32 swiglu;
    float eps;
    u32 unused;
} Matmul;

#define MATVEC_GROUP 512
// The tokens that `matvec_few` takes in a pass over the weights.
#define MATVEC_TOKENS 4

#define STAGE_GROUP 1024
// Tensor cores take tokens in tiles, and weights in tiles of as many pairs of rows.
#define MMA_TILE 8
// The columns that a warp takes in a step, or half as many if the weights have 8 bits or more.
#define STEP_COLUMNS 256
// What a tile of tokens has for one group of each lane.
#define SLAB_BYTES (4 * 32 * 16)

// Of the three thin kernels: the tiles of tokens and of weights that a group takes, and a multiprocessor's warps.
#define THIN_8_TOKEN_TILES 1
#define THIN_8_TILES 1
#define THIN_8_WARPS 32
#define THIN_16_TOKEN_TILES 2
#define THIN_16_TILES 2
#define THIN_16_WARPS 16
#define THIN_32_TOKEN_TILES 4
#define THIN_32_TILES 2
#define THIN_32_WARPS 12
// The most warps in a group.
#define THIN_MOST_WARPS 16
// Floats after each token's partial sums, which spread a fragment over the banks.
#define THIN_PADDING 4

// Of the wide kernel: a group's tiles of tokens, a warp's tiles of weights, the slabs in flight, and the warps.
#define WIDE_TOKEN_TILES 8
#define WIDE_TILES 2
#define WIDE_SLOTS 4
#define WIDE_WARPS 4
