// The estimators' first-order filter. The definition is in
// gaittorch/models/dynamics/estimator_errors.py.
//
// One thread runs one column of one probe through all its steps, and writes the valid ones end to
// end. Neighbouring threads take neighbouring columns.

#define AHEAD 8

extern "C" __global__ void estimator_filter(
    const float* __restrict__ regressors,  // [probes][steps][centres]
    const float* __restrict__ changes,     // [probes][steps][signals]
    const bool* __restrict__ valid,        // [probes][steps]
    const long long* __restrict__ starts,  // [probes]: the first row of each
    float* __restrict__ drive,             // [rows][centres + signals]
    long long probes,
    long long steps,
    int centres,
    int signals,
    float step_s,
    float pole
) {
    const int columns = centres + signals;
    const long long task = (long long)blockIdx.x * blockDim.x + threadIdx.x, probe = task / columns;
    if (probe >= probes) return;
    const int column = (int)(task - probe * columns);
    const bool is_change = column >= centres;
    const int stride = is_change ? signals : centres;
    const float* input =
        (is_change ? changes + (column - centres) : regressors + column) + probe * steps * stride;
    const float weight = is_change ? 1.0f : step_s;
    float* output = drive + starts[probe] * columns + column;

    float state = 0.0f;
    for (long long first = 0; first < steps; first += AHEAD) {
        // The loads do not wait for the recurrence, so several are in flight at once.
        float values[AHEAD];
        bool live[AHEAD];
#pragma unroll
        for (int k = 0; k < AHEAD; ++k) {
            const long long step = min(first + k, steps - 1);
            values[k] = input[step * stride];
            live[k] = valid[probe * steps + step] & (first + k < steps);
        }
#pragma unroll
        for (int k = 0; k < AHEAD; ++k) {
            state = live[k] ? values[k] * weight + pole * state : 0.0f;
            if (live[k]) *output = state, output += columns;
        }
    }
}
