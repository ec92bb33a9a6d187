// As much of CUDA as our kernels and CuPy's need. A block's threads take turns on one processor.
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <math.h>
#include <new>
#include <type_traits>
#include <utility>
#include <xmmintrin.h>

#define __device__
#define __host__
#define __global__ static inline
#define __forceinline__ inline
#define __shared__ alignas(16) static
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __ffs __builtin_ffs
#define __int_as_float(x) __builtin_bit_cast(float, (int)(x))
#define __float_as_int(x) __builtin_bit_cast(int, (float)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))

struct dim3 { unsigned x, y, z; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;

template <class A, class B, class C = std::common_type_t<A, B>> inline C max(A a, B b) {
    if constexpr (std::is_floating_point_v<C>) return fmax((C)a, (C)b);
    else return a > b ? a : b;
}
template <class A, class B, class C = std::common_type_t<A, B>> inline C min(A a, B b) {
    if constexpr (std::is_floating_point_v<C>) return fmin((C)a, (C)b);
    else return a < b ? a : b;
}
template <class T> inline T rsqrt(T x) { return 1 / sqrt(x); }
template <class T> inline T atomicAdd(T *sum, T value) { return std::exchange(*sum, *sum + value); }

// CuPy's headers name these types in every kernel; we compute with neither.
template <class T> struct complex {
    T real() const;
    T imag() const;
};
template <class T> T norm(const complex<T> &) { __builtin_trap(); }
namespace thrust { using ::complex; }
struct float16 {
    float16(float = 0);
    operator float() const;
};

namespace emulator {

constexpr unsigned MOST_THREADS = 1024, STACK = 16384 + 64;
static void *scheduler, *paused[MOST_THREADS];
static unsigned running, finished;
static void (*body)(char *);
static char *arguments;

// Saves the registers that a call must keep, and goes on where another stack paused.
__attribute__((naked, noipa)) static void swap_stacks(void **from, void *to) {
    asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

static inline void barrier() { swap_stacks(&paused[running], scheduler); }

static void begin_thread() {
    body(arguments);
    finished++;
    barrier();
}

static inline dim3 unravel(unsigned n, dim3 size) {
    return {n % size.x, n / size.x % size.y, n / size.x / size.y};
}

// Each thread runs up to its next barrier before another moves, so a missing barrier shows.
static inline void run_with_barriers(unsigned threads) {
    alignas(64) static char stacks[MOST_THREADS][STACK];
    for (unsigned n = 0; n < threads; n++) {
        void **top = (void **)(stacks[n] + STACK);
        top[-2] = (void *)begin_thread;
        paused[n] = top - 8;
    }
    for (finished = 0; !finished;)
        for (running = 0; running < threads; running++) {
            threadIdx = unravel(running, blockDim);
            swap_stacks(&scheduler, paused[running]);
        }
    assert(finished == threads && "some threads of a block missed a barrier");
}

template <bool barriers> static inline void run(const dim3 *sizes, bool flushes) {
    gridDim = sizes[0], blockDim = sizes[1];
    unsigned threads = blockDim.x * blockDim.y * blockDim.z, control = _mm_getcsr();
    assert(threads && threads <= MOST_THREADS && gridDim.x && gridDim.y < 65536 && gridDim.z < 65536);
    if (flushes) _mm_setcsr(control | 0x8040);
    for (unsigned block = 0; block < gridDim.x * gridDim.y * gridDim.z; block++) {
        blockIdx = unravel(block, gridDim);
        if constexpr (barriers) run_with_barriers(threads);
        else for (unsigned n = 0; n < threads; n++) threadIdx = unravel(n, blockDim), body(arguments);
    }
    _mm_setcsr(control);
}

// A kernel's arguments lie one after another, each from a multiple of 8 bytes.
template <class... A> struct Packed {
    static constexpr size_t offset(size_t number) {
        size_t sizes[] = {sizeof(A)...}, total = 0;
        for (size_t n = 0; n < number; n++) total += (sizes[n] + 7) / 8 * 8;
        return total;
    }
    static_assert(offset(sizeof...(A)) <= 4096, "too many arguments for a kernel");

    template <size_t... N> static void copy(void **from, char *to, std::index_sequence<N...>) {
        (memcpy(to + std::integral_constant<size_t, offset(N)>(), from[N], sizeof(A)), ...);
    }
    template <size_t... N> static void call(void (*kernel)(A...), char *given, std::index_sequence<N...>) {
        kernel(*(A *)(given + std::integral_constant<size_t, offset(N)>())...);
    }
};

template <class... A> inline void copy(void (*)(A...), void **from, char *to) {
    Packed<A...>::copy(from, to, std::index_sequence_for<A...>());
}
template <class... A> inline void call(void (*kernel)(A...), char *given) {
    Packed<A...>::call(kernel, given, std::index_sequence_for<A...>());
}

}  // namespace emulator

#define __syncthreads emulator::barrier
#define KERNEL(name, barriers, flushes)                                                        \
    __attribute__((flatten)) static void body_##name(char *given) { emulator::call(name, given); } \
    extern "C" void copy_##name(void **from, char *to) { emulator::copy(name, from, to); }      \
    extern "C" void launch_##name(const dim3 *sizes, char *given) {                            \
        emulator::body = body_##name, emulator::arguments = given;                             \
        emulator::run<barriers>(sizes, flushes);                                               \
    }
