// Histograms of fuzzy local binary patterns. The definition is in gaittorch/ops/lbp.py.
//
// One block of 64 threads makes the histogram of one region of one image. For 64 pixels at a time,
// each thread writes one pixel's two 16-vectors of half-code weights to shared memory, and then
// adds all those pixels into the four bins that it owns. There are no atomics, so results repeat.

#define THREADS 64

// NaN stays NaN, as in torch.clamp. fminf and fmaxf would drop it.
__device__ float clamp_to_unit(float value) {
    return value < 0.0f ? 0.0f : value > 1.0f ? 1.0f : value;
}

// Weights of the 16 values of four bits, given each bit's membership of 1.
__device__ void half_code_weights(const float* one, float* weights) {
#pragma unroll
    for (int code = 0; code < 16; ++code) {
        float weight = 1.0f;
#pragma unroll
        for (int bit = 0; bit < 4; ++bit) {
            weight *= (code >> bit & 1) ? one[bit] : 1.0f - one[bit];
        }
        weights[code] = weight;
    }
}

extern "C" __global__ void fuzzy_lbp(
    const float* __restrict__ images,  // [N][height][width]
    const int* __restrict__ boxes,     // [regions][top left rows columns], inside the 1-pixel rim
    float* __restrict__ histograms,    // [N][regions][256]
    int height,
    int width,
    int regions,
    float threshold                    // 0 gives crisp codes
) {
    // Rows of 17 put the threads' writes in different banks.
    __shared__ float low[THREADS][17];
    __shared__ float high[THREADS][17];

    const int thread = threadIdx.x;
    const int* box = boxes + 4 * (blockIdx.x % regions);
    const float* image = images + (long long)(blockIdx.x / regions) * height * width;
    const int columns = box[3];
    const long long pixels = (long long)box[2] * columns;
    const int offsets[8] = {-width - 1, -width, -width + 1, 1, width + 1, width, width - 1, -1};
    const int own_high = thread / 4;
    const int own_low = thread % 4 * 4;
    float totals[4] = {0.0f, 0.0f, 0.0f, 0.0f};

    for (long long first = 0; first < pixels; first += THREADS) {
        const int count = pixels - first < THREADS ? (int)(pixels - first) : THREADS;
        if (thread < count) {
            const long long pixel = first + thread;
            const float* centre =
                image + (box[0] + 1 + pixel / columns) * width + box[1] + 1 + pixel % columns;
            float one[8];
#pragma unroll
            for (int bit = 0; bit < 8; ++bit) {
                const float step = centre[offsets[bit]] - centre[0];
                one[bit] = threshold > 0.0f
                               ? clamp_to_unit(step / (2.0f * threshold) + 0.5f)
                               : (step >= 0.0f ? 1.0f : 0.0f);
            }
            half_code_weights(one, low[thread]);
            half_code_weights(one + 4, high[thread]);
        }
        __syncthreads();

        // Summing each 64 pixels by themselves keeps rounding small in large regions.
        float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
        for (int pixel = 0; pixel < count; ++pixel) {
#pragma unroll
            for (int bin = 0; bin < 4; ++bin) {
                sums[bin] += high[pixel][own_high] * low[pixel][own_low + bin];
            }
        }
#pragma unroll
        for (int bin = 0; bin < 4; ++bin) {
            totals[bin] += sums[bin];
        }
        __syncthreads();
    }

#pragma unroll
    for (int bin = 0; bin < 4; ++bin) {
        histograms[(long long)blockIdx.x * 256 + 4 * thread + bin] = totals[bin] / pixels;
    }
}
