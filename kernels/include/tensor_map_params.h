// A tensor and the shape of its tiles, as CUDA's driver encodes them for Hopper's tile copies.

typedef struct {
    u64 words[16];
} TensorMap;
