// The mean L1 norm of each estimator's error over each probe's steps. The definition is in
// gaittorch/models/dynamics/estimator_errors.py.
//
// One block takes one probe and as many patterns as give each thread one signal. A thread sums its
// column over the probe's rows, so the predictions are read once, in order, and never written.

#define THREADS 256

extern "C" __global__ void estimator_norms(
    const float* __restrict__ predicted,   // [rows][patterns][signals]
    const float* __restrict__ drive,       // [rows][centres + signals]
    const long long* __restrict__ starts,  // [probes]
    const long long* __restrict__ counts,  // [probes]
    float* __restrict__ means,             // [probes][patterns]
    long long patterns,
    int centres,
    int signals,  // Up to THREADS
    int parts     // Blocks for each probe
) {
    __shared__ float sums[THREADS];

    const int thread = threadIdx.x, capacity = THREADS / signals;
    const long long probe = blockIdx.x / parts, first = (long long)(blockIdx.x % parts) * capacity;
    const int taken = (int)min((long long)capacity, patterns - first);
    const long long start = starts[probe], count = counts[probe];

    if (thread < taken * signals) {
        const long long width = patterns * signals, columns = centres + signals;
        const float* prediction = predicted + start * width + first * signals + thread;
        const float* change = drive + start * columns + centres + thread % signals;
        float sum = 0.0f;
#pragma unroll 8
        for (long long row = 0; row < count; ++row) {
            sum += fabsf(prediction[row * width] - change[row * columns]);
        }
        sums[thread] = sum;
    }
    __syncthreads();

    if (thread < taken) {
        float total = 0.0f;
        for (int signal = 0; signal < signals; ++signal) {
            total += sums[thread * signals + signal];
        }
        means[probe * patterns + first + thread] = total / count;
    }
}
