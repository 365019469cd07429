// Block matching and its Taylor step. The definition is in gaittorch/ops/motion.py.
//
// One warp follows one block of one image. It quantises the block and its search window into
// shared memory, and each lane sums the differences of a move of its own. Then the lanes share the
// block's pixels for the Taylor step. Warps never meet, so a spare one may leave at once.

#define WARP 32
#define ALL_LANES 0xffffffffu

// An image on the scale from 0 to 1, whose rim repeats for ever.
struct Image {
    const float* pixels;
    int height, width;
    float low, range;

    // The intrinsics round as the definition does, whatever the compiler's options. One unit in
    // the last place could change a quantised level, and with it the best move.
    __device__ float at(int y, int x) const {
        const long long row = min(max(y, 0), height - 1);
        return __fdiv_rn(pixels[row * width + min(max(x, 0), width - 1)] - low, range);
    }

    __device__ int level(int y, int x, float scale) const {
        return (int)__fmul_rn(at(y, x), scale);
    }
};

__device__ float warp_sum(float value) {
#pragma unroll
    for (int distance = WARP / 2; distance; distance /= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    }
    return value;
}

// Unlike fminf and fmaxf, this keeps a NaN.
__device__ float within_a_pixel(float step) {
    return step < -1.0f ? -1.0f : step > 1.0f ? 1.0f : step;
}

extern "C" __global__ void subpixel_motion(
    const float* __restrict__ first,   // [count][height][width]
    const float* __restrict__ second,  // [count][height][width]
    const float* __restrict__ lows,    // [count]
    const float* __restrict__ ranges,  // [count]
    float* __restrict__ motion,        // [count][rows][columns][rightward downward]
    long long count,
    int height,
    int width,
    int block,
    int radius,
    int pitch,  // Of the window. It is 2 radius + 1 modulo 32, so 32 moves read 32 banks.
    float scale,
    float ridge
) {
    extern __shared__ int levels[];  // For each warp, the block and then its window.

    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int columns = width / block, blocks = height / block * columns;
    const long long task = (long long)blockIdx.x * (blockDim.x / WARP) + warp;
    if (task >= count * blocks) return;
    const long long image = task / blocks, start = image * height * width;
    const int place = (int)(task - image * blocks);
    const int top = place / columns * block, left = place % columns * block;
    const Image before = {first + start, height, width, lows[image], ranges[image]};
    const Image after = {second + start, height, width, before.low, before.range};

    const int side = 2 * radius + 1, span = block + 2 * radius, area = block * block;
    int* patch = levels + warp * (area + span * pitch);
    int* window = patch + area;
    for (int pixel = lane; pixel < area; pixel += WARP) {
        patch[pixel] = before.level(top + pixel / block, left + pixel % block, scale);
    }
    for (int pixel = lane; pixel < span * span; pixel += WARP) {
        const int y = pixel / span, x = pixel % span;
        window[y * pitch + x] = after.level(top - radius + y, left - radius + x, scale);
    }
    __syncwarp();

    // From its high digits down, a key holds the cost, the squared length, x and y.
    unsigned long long best = ~0ull;
    for (int move = lane; move < side * side; move += WARP) {
        const int y = move / side, x = move % side;
        unsigned cost = 0;
        for (int row = 0; row < block; ++row) {
            const int* shifted = window + (y + row) * pitch + x;
#pragma unroll 4
            for (int column = 0; column < block; ++column) {
                cost = __sad(shifted[column], patch[row * block + column], cost);
            }
        }
        const int length = (x - radius) * (x - radius) + (y - radius) * (y - radius);
        best = min(best, (unsigned long long)cost << 32 | (length << 16 | x << 8 | y));
    }
#pragma unroll
    for (int distance = WARP / 2; distance; distance /= 2) {
        best = min(best, __shfl_xor_sync(ALL_LANES, best, distance));
    }
    const int dx = (int)(best >> 8 & 255) - radius, dy = (int)(best & 255) - radius;

    float xx = 0.0f, xy = 0.0f, yy = 0.0f, ex = 0.0f, ey = 0.0f;
    for (int pixel = lane; pixel < area; pixel += WARP) {
        const int y = top + pixel / block, x = left + pixel % block;
        const bool interior = 0 < y && y < height - 1 && 0 < x && x < width - 1;
        const bool matched = 0 <= y + dy && y + dy < height && 0 <= x + dx && x + dx < width;
        const float seen = interior && matched;
        const float fx = (before.at(y, x + 1) - before.at(y, x - 1)) * seen;
        const float fy = (before.at(y + 1, x) - before.at(y - 1, x)) * seen;
        const float error = before.at(y, x) - after.at(y + dy, x + dx);
        xx += fx * fx, xy += fx * fy, yy += fy * fy, ex += error * fx, ey += error * fy;
    }
    xx = warp_sum(xx), xy = warp_sum(xy), yy = warp_sum(yy), ex = warp_sum(ex), ey = warp_sum(ey);

    if (lane == 0) {
        const float trace = fmaxf(xx + yy, 1e-30f);
        xx = xx / trace + ridge, xy = xy / trace, yy = yy / trace + ridge;
        const float divisor = trace * (xx * yy - xy * xy);
        motion[2 * task] = dx + within_a_pixel(2.0f * (yy * ex - xy * ey) / divisor);
        motion[2 * task + 1] = dy + within_a_pixel(2.0f * (xx * ey - xy * ex) / divisor);
    }
}
