// Sequential minimal optimisation of the SVM of each pair of classes, from beta = 0 to its bias.
// The definition and the terms are in gaittorch/models/svm/smo.py.
//
// A team of up to 32 lanes solves one pair. The state stays in shared memory, and the two rows of
// the kernel matrix that a step needs come through the cache. The teams of a warp step together
// until the last has finished, so every shuffle has all its lanes. Warps never meet.

#define WARP 32
#define ALL_LANES 0xffffffffu
#define FAR 1e30

__device__ double team_max(double value, int team) {
    for (int distance = team / 2; distance; distance /= 2) {
        value = fmax(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

__device__ double team_sum(double value, int team) {
    for (int distance = team / 2; distance; distance /= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    }
    return value;
}

// The variable with the greatest value, or the first of several.
struct Best {
    double value;
    int variable;

    __device__ void offer(double other_value, int other) {
        if (other_value > value || (other_value == value && other < variable)) {
            value = other_value, variable = other;
        }
    }

    __device__ void agree(int team) {
        for (int distance = team / 2; distance; distance /= 2) {
            const double other_value = __shfl_xor_sync(ALL_LANES, value, distance);
            offer(other_value, __shfl_xor_sync(ALL_LANES, variable, distance));
        }
    }
};

// The variables below `split` belong to the first class, and the rest to the second.
struct Pair {
    int split, size;
    long long first_start, second_start;
    double first_cost, second_cost;

    __device__ long long sample(int v) const {
        return v < split ? first_start + v : second_start + (v - split);
    }
    __device__ double lower(int v) const { return v < split ? 0.0 : -second_cost; }
    __device__ double upper(int v) const { return v < split ? first_cost : 0.0; }
};

extern "C" __global__ __launch_bounds__(4 * WARP, 6) void pair_solver(
    const float* __restrict__ gram,         // [samples][samples]
    const long long* __restrict__ starts,   // [classes]
    const long long* __restrict__ sizes,    // [classes]
    const double* __restrict__ costs,       // [classes]
    const long long* __restrict__ firsts,   // [pairs]
    const long long* __restrict__ seconds,  // [pairs]
    float* __restrict__ alpha,              // [classes][samples]
    float* __restrict__ bias,               // [classes][classes]
    long long* __restrict__ steps,          // [pairs]
    bool* __restrict__ unfinished,          // [pairs]
    long long pairs,
    long long samples,
    long long classes,
    int team,   // A power of 2, up to WARP
    int slots,  // The most variables for one lane
    double tolerance,
    long long max_steps,
    double min_curvature
) {
    extern __shared__ double state[];  // Three arrays of [slots][threads], so no bank is shared.
    const int threads = blockDim.x, thread = threadIdx.x, member = thread & (team - 1);
    double* beta = state;
    double* gradient = beta + slots * threads;
    float* diagonal = (float*)(gradient + slots * threads);
    const int team_bits = __ffs(team) - 1;
    const auto cell_of = [=](int v) {
        return (v >> team_bits) * threads + thread - member + (v & (team - 1));
    };

    // A spare team has no variables, so it counts as solved.
    const long long task = ((long long)blockIdx.x * threads + thread) >> team_bits;
    const long long a = firsts[min(task, pairs - 1)], b = seconds[min(task, pairs - 1)];
    const int size = task < pairs ? (int)(sizes[a] + sizes[b]) : 0;
    const Pair pair = {(int)sizes[a], size, starts[a], starts[b], costs[a], costs[b]};
#define OWN_VARIABLES int v = member, cell = thread; v < size; v += team, cell += threads

    for (OWN_VARIABLES) {
        beta[cell] = 0.0;
        gradient[cell] = v < pair.split ? 1.0 : -1.0;
        diagonal[cell] = gram[pair.sample(v) * (samples + 1)];
    }

    long long step = 0;
    bool unsolved;
    while (true) {
        Best highest = {-FAR, 0};
        double lowest = FAR;
        for (OWN_VARIABLES) {
            if (beta[cell] < pair.upper(v)) highest.offer(gradient[cell], v);
            if (beta[cell] > pair.lower(v)) lowest = fmin(lowest, gradient[cell]);
        }
        highest.agree(team);
        unsolved = highest.value + team_max(-lowest, team) >= tolerance;
        const bool moving = unsolved && step < max_steps;
        if (!__any_sync(ALL_LANES, moving)) break;
        __syncwarp();  // From here, lanes read each other's state.

        const int i = highest.variable, cell_i = cell_of(i);
        const float* row_i = gram + pair.sample(i) * samples;
        const auto curvature = [&](int v, int cell) {
            const double sum = (double)diagonal[cell] + diagonal[cell_i];
            return fmax(sum - 2.0 * row_i[pair.sample(v)], min_curvature);
        };
        Best partner = {-1.0, 0};
        if (moving) {
            for (OWN_VARIABLES) {
                const double gap = highest.value - gradient[cell];
                const double gain = gap * (gap / curvature(v, cell));
                if (gap > 0.0 && beta[cell] > pair.lower(v)) partner.offer(gain, v);
            }
        }
        partner.agree(team);

        const int j = partner.variable, cell_j = cell_of(j);
        double move = 0.0;
        if (moving) {
            const double room = fmin(pair.upper(i) - beta[cell_i], beta[cell_j] - pair.lower(j));
            move = fmin((highest.value - gradient[cell_j]) / curvature(j, cell_j), room);
        }
        __syncwarp();  // From here, each lane writes its own.

        if (moving) {
            const float* row_j = gram + pair.sample(j) * samples;
            for (OWN_VARIABLES) {
                gradient[cell] += ((double)row_j[pair.sample(v)] - row_i[pair.sample(v)]) * move;
                if (v == i) beta[cell] = fmin(beta[cell] + move, pair.upper(v));
                if (v == j) beta[cell] = fmax(beta[cell] - move, pair.lower(v));
            }
            ++step;
        }
    }

    double largest = 0.0;
    for (OWN_VARIABLES) {
        alpha[(v < pair.split ? b : a) * samples + pair.sample(v)] = (float)fabs(beta[cell]);
        largest = fmax(largest, fabs(beta[cell]));
    }
    // A variable that only rounding keeps from its bound is not free.
    const double rounding = 1e-12 * team_max(largest, team);
    double highest = -FAR, lowest = FAR, total = 0.0, count = 0.0;
    for (OWN_VARIABLES) {
        const bool rises = pair.upper(v) - beta[cell] > rounding;
        const bool falls = beta[cell] - pair.lower(v) > rounding;
        if (rises) highest = fmax(highest, gradient[cell]);
        if (falls) lowest = fmin(lowest, gradient[cell]);
        if (rises && falls) total += gradient[cell], count += 1.0;
    }
    highest = team_max(highest, team), lowest = -team_max(-lowest, team);
    total = team_sum(total, team), count = team_sum(count, team);
    if (task < pairs && member == 0) {
        const float offset = (float)(count > 0.0 ? total / count : (highest + lowest) / 2.0);
        bias[a * classes + b] = offset, bias[b * classes + a] = -offset;
        steps[task] = step, unfinished[task] = unsolved;
    }
}
