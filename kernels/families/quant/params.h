// How a row of weights lies on a device. The planner's pack.rs writes it.
//
// Every quantized format becomes groups of 32 signed numbers, with value = scale * number + bias. A number is read as
// the top bits of a byte, so it needs no sign extension and goes straight into a dot product of bytes. A row is four
// planes, each an array over its groups, with the small ones first so that a prefetch of the row's start has them:
//
//   supers   for each 8 groups of a K format, its f16 factors: (d, dmin), or d alone where there are no minimums
//   scales   for each group the 1, 2 or 4 bytes that `Scales` describes
//   extras   for each group the bits that the last plane lacks: one word for numbers of 3 or 5 bits, two for 6
//   numbers  for each group 32 bytes, or the top four bits of each: word w has numbers 8w to 8w + 3 in its high
//            nibbles, and the next four in its low ones. Of 2-bit and 3-bit numbers it has the top two bits: word w has
//            numbers 16w to 16w + 3 at the top of its bytes, and each next four below them. Where four bits name one of
//            16 levels, word w has numbers 8w to 8w + 7 from its lowest nibble up
//
// The scales and extras are aligned so that one load takes those of two groups, and zeros fill the gaps between planes.
// A row of plain floats is the last plane alone, padded with zeros to a multiple of 8 values.

// The numbers of a group, and of a K format's block.
#define GROUP_VALUES 32
#define SUPER_VALUES 256

// What scales a group's numbers:
//
//   F16, F32        one float
//   WITH_MINIMUMS   a byte of scale and one of minimum, times the block's two factors
//   BYTES           a signed byte for each half, times the block's factor
//   WITH_BIAS       an f16 scale and an f16 bias
//   NIBBLES         for each half a byte, with the scale below the minimum, times the block's two factors
//   LEVELS_F16      an f16. The numbers name IQ4_LEVELS
//   LEVELS_BYTES    a byte less 32, times the block's factor. The numbers name IQ4_LEVELS
//   EXPONENTS       a byte e, which stands for 2^(e - 128). The numbers name FP4_LEVELS
typedef enum {
    SCALES_F16,
    SCALES_F32,
    SCALES_WITH_MINIMUMS,
    SCALES_BYTES,
    SCALES_WITH_BIAS,
    SCALES_NIBBLES,
    SCALES_LEVELS_F16,
    SCALES_LEVELS_BYTES,
    SCALES_EXPONENTS
} Scales;

// Sixteen signed bytes each, from the lowest of word 0 on. Those of IQ4_NL and IQ4_XS are -127, -104, -83, -65, -49,
// -35, -22, -10, 1, 13, 25, 38, 53, 69, 89 and 113. Those of MXFP4 are twice the values of the float E2M1.
#define IQ4_LEVELS_0 0xBFAD9881
#define IQ4_LEVELS_1 0xF6EADDCF
#define IQ4_LEVELS_2 0x26190D01
#define IQ4_LEVELS_3 0x71594535
#define FP4_LEVELS_0 0x03020100
#define FP4_LEVELS_1 0x0C080604
#define FP4_LEVELS_2 0xFDFEFF00
#define FP4_LEVELS_3 0xF4F8FAFC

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

// The arguments of the tuned products. Of experts, `layout` describes the first.
typedef struct {
    const u8 *weights, *x, *norm, *bias, *residual;
    u8* y;
    Planes layout;
    u64 x_stride, residual_stride, y_stride;
    u32 tokens;
    gral_float_type x_type, bias_type, y_type;
    u32 swiglu;
    float eps;
} Matmul;

#define MATVEC_GROUP 512
// The tokens that `matvec_few` takes in a pass over the weights.
#define MATVEC_TOKENS 4

#define STAGE_GROUP 1024
