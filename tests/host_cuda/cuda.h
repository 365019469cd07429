// Enough of CUDA to run a kernel's own source on the host: a C++ thread for each thread of a
// block, and one block after another. No thread may return before a barrier of its block, and
// all lanes of a warp must reach each of its shuffles, votes and barriers.
#include <algorithm>
#include <barrier>
#include <cstring>
#include <math.h>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

using std::max, std::min;
struct alignas(16) float4 { float x, y, z, w; };
static float __fadd_rn(float a, float b) { return a + b; }
static float __fmul_rn(float a, float b) { return a * b; }
static float __fdiv_rn(float a, float b) { return a / b; }
static float rsqrtf(float a) { return 1.0f / sqrtf(a); }
static int __ffs(int a) { return __builtin_ffs(a); }
static unsigned __sad(int a, int b, unsigned sum) { return sum + llabs((long long)a - b); }

struct Index { unsigned x; };
static thread_local Index threadIdx, blockIdx;
static Index blockDim, gridDim;
static std::barrier<>* block_barrier;
static void* dynamic_shared;

struct Warp {
    std::barrier<> barrier{32};
    // Exchanges use the two sets in turn, so that each takes only one barrier.
    unsigned long long posted[2][32];
};
static thread_local Warp* own_warp;
static thread_local unsigned exchanges;

static void __syncthreads() { block_barrier->arrive_and_wait(); }
static void __syncwarp() { own_warp->barrier.arrive_and_wait(); }

template <class Value>
const unsigned long long* exchange(Value value) {
    unsigned long long bits = 0, *posted = own_warp->posted[exchanges++ % 2];
    memcpy(&bits, &value, sizeof value);
    posted[threadIdx.x % 32] = bits;
    __syncwarp();
    return posted;
}

template <class Value>
Value __shfl_xor_sync(unsigned, Value value, int distance) {
    memcpy(&value, exchange(value) + (threadIdx.x % 32 ^ distance), sizeof value);
    return value;
}

static bool __any_sync(unsigned, bool vote) {
    const unsigned long long* votes = exchange(vote);
    return std::count(votes, votes + 32, 0) < 32;
}

template <class... Parameter>
void launch(
    void (*kernel)(Parameter...), unsigned blocks, unsigned threads, unsigned shared_bytes,
    void** arguments
) {
    // Of exactly its size, for the address sanitizer; and NaN at each block's start, so that a
    // read before any write shows.
    const auto shared = std::make_unique<char[]>(shared_bytes);
    dynamic_shared = shared.get();
    const auto spoil = [&]() noexcept { std::fill_n(shared.get(), shared_bytes, -1); };
    std::barrier between_blocks(threads, spoil);
    std::barrier<> barrier(threads);
    std::vector<Warp> warps((threads + 31) / 32);
    block_barrier = &barrier;
    blockDim.x = threads;
    gridDim.x = blocks;
    std::vector<std::jthread> pool;
    for (unsigned thread = 0; thread < threads; ++thread) {
        pool.emplace_back([&, thread] {
            threadIdx.x = thread;
            own_warp = &warps[thread / 32];
            for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
                between_blocks.arrive_and_wait();
                // Each argument is read as the type that the signature says, as a GPU would.
                [&]<size_t... I>(std::index_sequence<I...>) {
                    kernel(*static_cast<Parameter*>(arguments[I])...);
                }(std::index_sequence_for<Parameter...>{});
            }
        });
    }
}
