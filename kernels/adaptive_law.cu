// The adaptive law's coefficients. The definition and the terms are in
// gaittorch/models/dynamics/adaptation.py.
//
// One block of 16 warps learns one pattern, as the definition does: a triangular solve gives the
// affine map of one replay, and repeated squaring gives that of all. Stepping through the replays
// would take several times the arithmetic, all of it in sequence. The map stays in shared memory,
// padded with zeros, in rows of
//
//     [ a column for each step, in groups of 32 | 32 for the constant term | 32 for alpha ]
//
// Warp w owns rows w, w + 16, ..., and each lane one column of every group.

#define WARP 32
#define WARPS 16
#define MAX_ROWS 10  // For each warp

// Adds to `sums` the square part times COLUMNS groups from `first`, at this thread's cells.
// Reads on the left are broadcasts of four values, and those on the right touch every bank once.
template <int ROWS, int COLUMNS>
__device__ __forceinline__ void multiply(
    const float* map, int pitch, int steps, int first, float (&sums)[ROWS][COLUMNS]
) {
    const float* left = map + threadIdx.x / WARP * pitch;
    const float* right = map + first + threadIdx.x % WARP;
#pragma unroll 1
    for (int k = 0; k < steps; k += 4) {
        float b[4][COLUMNS];
#pragma unroll
        for (int cell = 0; cell < 4 * COLUMNS; ++cell) {
            b[cell % 4][cell / 4] = right[(k + cell % 4) * pitch + cell / 4 * WARP];
        }
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            const float4 a = *(const float4*)(left + r * WARPS * pitch + k);
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c) {
                sums[r][c] = sums[r][c] + a.x * b[0][c] + a.y * b[1][c] + a.z * b[2][c]
                             + a.w * b[3][c];
            }
        }
    }
}

// Applies the map `times` times to alpha = 0. Then puts `errors` in its place, and leaves their
// value at that alpha where the constant term was. The sizes are template arguments so that the
// sums stay in registers.
template <int ROWS>
__device__ __forceinline__ void replay(
    float* map, const float* errors, int rows, int steps, long long times
) {
    if (rows > ROWS) {
        if constexpr (ROWS < MAX_ROWS) replay<ROWS + 1>(map, errors, rows, steps, times);
        return;
    }
    constexpr int GROUPS = (ROWS + 1) / 2, SHIFT = GROUPS * WARP, ALPHA = SHIFT + WARP;
    constexpr int PITCH = ALPHA + WARP;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    float* own = map + warp * PITCH + lane;

    for (; times > 1; times /= 2) {
        float sums[ROWS][GROUPS + 2] = {};
        multiply(map, PITCH, steps, 0, sums);
        __syncthreads();
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            float* row = own + r * WARPS * PITCH;
            if (times % 2) row[ALPHA] += row[SHIFT] + sums[r][GROUPS + 1];
#pragma unroll
            for (int c = 0; c <= GROUPS; ++c) {
                row[c * WARP] = 2.0f * row[c * WARP] + sums[r][c];
            }
        }
        __syncthreads();
    }

    float last[ROWS][1] = {}, at_alpha[ROWS][1] = {};
    multiply(map, PITCH, steps, ALPHA, last);
    __syncthreads();
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
        float* row = own + r * WARPS * PITCH;
        if (times) row[ALPHA] += row[SHIFT] + last[r][0];
        if (const int k = warp + r * WARPS; k < steps) {
#pragma unroll
            for (int c = 0; c <= GROUPS; ++c) {
                row[c * WARP] = errors[k * ALPHA + c * WARP + lane];
            }
        }
    }
    __syncthreads();
    multiply(map, PITCH, steps, ALPHA, at_alpha);
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
        own[r * WARPS * PITCH + SHIFT] += at_alpha[r][0];
    }
}

// The sum, over so many steps, of what the leak leaves of 1.
__device__ float lifetime(float steps, float log_kept) {
    return log_kept != 0.0f ? expm1f(steps * log_kept) / expm1f(log_kept) : steps;
}

extern "C" __global__ __launch_bounds__(WARPS * WARP, 1) void adaptive_law(
    const float* __restrict__ grams,    // [N][steps][steps]
    const float* __restrict__ changes,  // [N][steps][signals]
    const float* __restrict__ dones,    // [N][steps]: the valid steps up to and with each
    const float* __restrict__ rates,    // [N]
    float* scratch,                     // [N][steps][a row of the map without alpha]
    float* __restrict__ coefficients,   // [N][steps][signals]
    int steps,                          // Up to WARPS * MAX_ROWS
    int signals,                        // Up to WARP
    long long replays,
    float pole,
    float log_kept
) {
    extern __shared__ float4 memory[];

    const int thread = threadIdx.x, warp = thread / WARP, lane = thread % WARP;
    const int rows = (steps + WARPS - 1) / WARPS, padded = rows * WARPS;
    const int shift = (rows + 1) / 2 * WARP, alpha = shift + WARP, pitch = alpha + WARP;
    float* map = (float*)memory;           // [padded][pitch]
    float* panel = map + padded * pitch;   // [WARPS][padded]: rows of the triangular system
    float* done = panel + WARPS * padded;  // [padded]
    float* decay = done + padded;          // [padded]: what the leak has left at each step

    const long long start = (long long)blockIdx.x * steps;
    const float rate = rates[blockIdx.x], count = dones[start + steps - 1];
    float* errors = scratch + start * alpha;
    if (thread < padded) {
        done[thread] = thread < steps ? dones[start + thread] : count;
        decay[thread] = expf((done[thread] - 1.0f) * log_kept);
    }
    for (int k = warp; k < padded; k += WARPS) {
#pragma unroll
        for (int group = 0; group < MAX_ROWS / 2; ++group) {
            if (const int j = group * WARP + lane; j < shift) {
                map[k * pitch + j] = k < steps && j < steps ? grams[(start + k) * steps + j] : 0.0f;
            }
        }
        const bool real = k < steps && lane < signals;
        map[k * pitch + shift + lane] = real ? -changes[(start + k) * signals + lane] : 0.0f;
        map[k * pitch + alpha + lane] = 0.0f;
    }
    __syncthreads();

    // Forward substitution in place, 16 rows at a time, with a thread for each column.
    for (int first = 0; first < padded; first += WARPS) {
        const int k = first + warp;
        for (int j = lane; j < k; j += WARP) {
            const float kept = expf(fmaxf(done[k] - 1.0f - done[j], 0.0f) * log_kept);
            const float carried = j == k - 1 ? pole * (done[k] - done[j]) : 0.0f;
            panel[warp * padded + j] = kept * map[k * pitch + j] * rate - carried;
        }
        __syncthreads();
        if (thread < alpha) {
            float* column = map + thread;
            float e[WARPS];
#pragma unroll
            for (int r = 0; r < WARPS; ++r) {
                e[r] = column[(first + r) * pitch] * (thread < shift ? decay[first + r] : 1.0f);
            }
            for (int j = 0; j < first; j += 4) {
                const float* known = column + j * pitch;
                const float4 b = {known[0], known[pitch], known[2 * pitch], known[3 * pitch]};
#pragma unroll
                for (int r = 0; r < WARPS; ++r) {
                    const float4 a = *(const float4*)(panel + r * padded + j);
                    e[r] = e[r] - a.x * b.x - a.y * b.y - a.z * b.z - a.w * b.w;
                }
            }
#pragma unroll
            for (int r = 0; r < WARPS; ++r) {
#pragma unroll
                for (int j = 0; j < r; ++j) {
                    e[r] -= panel[r * padded + first + j] * e[j];
                }
                column[(first + r) * pitch] = e[r];
            }
        }
        __syncthreads();
    }

    // Shared memory has no room for the errors beside the map that is made of them.
    const float lost = expm1f(count * log_kept);
    for (int k = warp; k < steps; k += WARPS) {
        const float weight = -rate * expf((count - done[k]) * log_kept);
        for (int j = lane; j < alpha; j += WARP) {
            const float error = errors[k * alpha + j] = map[k * pitch + j];
            map[k * pitch + j] = error * weight + (j == k ? lost : 0.0f);
        }
    }
    __syncthreads();

    replay<1>(map, errors, rows, steps, replays - 1);

    const float whole = lifetime(count, log_kept);
    for (int k = warp; k < steps && lane < signals; k += WARPS) {
        const float* row = map + k * pitch + lane;
        const float rest = rate * lifetime(count - done[k], log_kept);
        coefficients[(start + k) * signals + lane] =
            (whole * row[alpha] - rest * row[shift]) / count;
    }
}
