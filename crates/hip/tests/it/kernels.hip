extern "C" __global__ void add(int* x, int value) { x[blockIdx.x * blockDim.x + threadIdx.x] += value; }

// Each thread gets the sum of its warp, and then trades places with its mirror in the block.
extern "C" __global__ void __launch_bounds__(128) mirrored_warp_sums(int* x) {
    extern __shared__ int sums[];
    int sum = threadIdx.x;
    for (int mask = 1; mask < warpSize; mask *= 2) sum += __shfl_xor(sum, mask);
    sums[threadIdx.x] = sum;
    __syncthreads();
    x[threadIdx.x] = sums[blockDim.x - 1 - threadIdx.x];
}

extern "C" __global__ void lacks_a_barrier(int* x) {
    extern __shared__ int values[];
    values[threadIdx.x] = threadIdx.x;
    x[threadIdx.x] = values[blockDim.x - 1 - threadIdx.x];
}

// Each block takes a ticket before a barrier and one after it, and gets both back through its shared memory.
extern "C" __global__ void tickets(int* taken, int* next) {
    __shared__ int before[1];
    extern __shared__ int after[];
    if (threadIdx.x == 0) before[0] = atomicAdd(next, 1);
    __syncthreads();
    if (threadIdx.x == 0) after[0] = atomicAdd(next, 1);
    __syncthreads();
    taken[2 * blockIdx.x] = before[0];
    taken[2 * blockIdx.x + 1] = after[0];
}

extern "C" __global__ void reads_what_the_last_block_left(int* x) {
    __shared__ int left;
    x[blockIdx.x] = left;
    left = 7;
}
