// Histograms of orientations, pooled in cells. The definition is in gaittorch/ops/hog.py.
//
// A team of neighbouring threads reads one cell. Each thread adds its pixels into a histogram of
// its own in shared memory, and the team's histograms are then summed in a fixed order. There are
// no atomics, so results repeat.

#define THREADS 128
#define TINY 1.17549435e-38f

extern "C" __global__ void orientation_histograms(
    const float* __restrict__ dx,      // [N][height][width]
    const float* __restrict__ dy,      // [N][height][width]
    float* __restrict__ histograms,    // [cells][bins]
    long long cells,                   // In all images together
    int height,
    int width,
    int tall,
    int wide,
    int bins,
    int team,  // A power of 2, up to THREADS
    float turns_per_radian,
    float nudged_turn
) {
    extern __shared__ float sums[];  // [bins][THREADS]: in any bin, a thread keeps to its bank.

    const int thread = threadIdx.x, teams = THREADS / team;
    for (int bin = 0; bin < bins; ++bin) {
        sums[bin * THREADS + thread] = 0.0f;
    }

    const long long first_cell = (long long)blockIdx.x * teams, cell = first_cell + thread / team;
    if (cell < cells) {
        const int columns = width / wide, per_image = height / tall * columns;
        const long long image = cell / per_image;
        const int place = (int)(cell - image * per_image);
        const long long corner =
            (image * height + place / columns * tall) * width + place % columns * wide;
        // Stepping by rows and columns saves a division for each pixel.
        const int member = thread % team, rows_on = team / wide, columns_on = team % wide;
        for (int y = member / wide, x = member % wide; y < tall;) {
            const long long pixel = corner + (long long)y * width + x;
            const float gx = dx[pixel], gy = dy[pixel];
            const float square = gx * gx + gy * gy;
            if (square != 0.0f) {
                // A fused multiply-add would round differently, and so move the bins' boundaries.
                const float turns =
                    __fadd_rn(__fmul_rn(atan2f(gy, gx), turns_per_radian), nudged_turn);
                const int bin = (int)__fmul_rn(turns - truncf(turns), bins);
                // The limits keep a NaN inside the histogram.
                sums[min(max(bin, 0), bins - 1) * THREADS + thread] +=
                    square * rsqrtf(square + TINY);
            }
            y += rows_on, x += columns_on;
            if (x >= wide) x -= wide, ++y;
        }
    }
    __syncthreads();

    const int outputs = (int)min((long long)teams, cells - first_cell) * bins;
    for (int output = thread; output < outputs; output += THREADS) {
        const int bin = output % bins;
        const float* parts = sums + bin * THREADS + output / bins * team;
        float total = 0.0f;
        for (int member = 0; member < team; ++member) {
            total += parts[(member + bin) & (team - 1)];  // Each bin starts in another bank.
        }
        histograms[first_cell * bins + output] = total / ((float)tall * wide);
    }
}
