// As much of CuPy's headers as the code from its JIT needs on the host. Every index is checked,
// and a negative one is an error, since a GPU does not count those from the end.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <stdexcept>
#include <tuple>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define STD std
#define CUDART_NAN NAN
#define CUDART_INF INFINITY
#define CUDART_INF_F INFINITY

using std::abs, std::floor, std::isnan, std::ptrdiff_t, std::sqrt;
auto min(auto a, auto b) { return b < a ? b : a; }
auto max(auto a, auto b) { return a < b ? b : a; }
long long _floor_divide(long long a, long long b) {
    return a / b - ((a < 0) != (b < 0) && a % b);
}

struct Index { unsigned x; };
static Index threadIdx, blockIdx, blockDim, gridDim;
template <int> struct Dim {};

template <class Value, int dims, bool contiguous, bool narrow>
struct CArray {
    char* data;
    ptrdiff_t sizes[8], steps[8];

    const ptrdiff_t* shape() const { return sizes; }
    auto get_shape() const {
        return [&]<size_t... I>(std::index_sequence<I...>) {
            return std::make_tuple(sizes[I]...);
        }(std::make_index_sequence<dims>{});
    }
    auto _slicing(ptrdiff_t index) const {
        if (index < 0 || index >= sizes[0]) throw std::out_of_range("index");
        CArray<Value, dims - 1, contiguous, narrow> part{data + index * steps[0]};
        std::copy(sizes + 1, sizes + dims, part.sizes);
        std::copy(steps + 1, steps + dims, part.steps);
        return part;
    }
    template <class Indices, int count, int done = 0>
    auto _slicing(Indices indices, Dim<count>, Dim<done> = {}) const {
        if constexpr (done == count) return *this;
        else return _slicing(std::get<done>(indices))._slicing(indices, Dim<count>(), Dim<done + 1>());
    }
    template <class Indices>
    Value& _indexing(Indices indices) const {
        return *reinterpret_cast<Value*>(_slicing(indices, Dim<dims>()).data);
    }
    Value& operator[](ptrdiff_t index) const { return _indexing(std::make_tuple(index)); }
};

// Threads run one after another. Returns whether all indices were inside their arrays.
template <class... Parameter>
bool launch(void (*kernel)(Parameter...), unsigned blocks, unsigned threads, void** arguments) {
    gridDim.x = blocks;
    blockDim.x = threads;
    try {
        for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
            for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x)
                [&]<size_t... I>(std::index_sequence<I...>) {
                    kernel(*static_cast<Parameter*>(arguments[I])...);
                }(std::index_sequence_for<Parameter...>{});
    } catch (const std::out_of_range&) {
        return false;
    }
    return true;
}
