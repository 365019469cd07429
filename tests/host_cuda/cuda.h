// Enough of CUDA to run a kernel's own source on the host: a C++ thread for each thread of a
// block, and one block after another. No thread may return before a barrier.
#include <barrier>
#include <math.h>
#include <thread>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static

struct Index { unsigned x; };
static thread_local Index threadIdx, blockIdx;
static Index blockDim, gridDim;
static std::barrier<>* block_barrier;

static void __syncthreads() { block_barrier->arrive_and_wait(); }

template <class... Parameter>
void launch(void (*kernel)(Parameter...), unsigned blocks, unsigned threads, void** arguments) {
    std::barrier<> barrier(threads);
    block_barrier = &barrier;
    blockDim.x = threads;
    gridDim.x = blocks;
    std::vector<std::jthread> pool;
    for (unsigned thread = 0; thread < threads; ++thread) {
        pool.emplace_back([&, thread] {
            threadIdx.x = thread;
            for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
                // Each argument is read as the type that the signature says, as a GPU would.
                [&]<size_t... I>(std::index_sequence<I...>) {
                    kernel(*static_cast<Parameter*>(arguments[I])...);
                }(std::index_sequence_for<Parameter...>{});
                __syncthreads();
            }
        });
    }
}
