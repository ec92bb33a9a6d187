// A layer's three products. One thread owns each result's whole chain of multiply-adds, so the
// tiles change no bit. A block is SIDE x SIDE threads, and each thread has EACH x EACH results.
// Those two are defined by whoever compiles this.

constexpr int TILE = EACH * SIDE, DEPTH = 32, LOADS = TILE * DEPTH / (SIDE * SIDE);

// One side of a product: its value at [line][k] is data[line * across + k * along].
struct Operand {
    const float *data;
    Size across, along, lines;
    float beyond;  // the value of every further line

    // A tile's nth value for this thread. Neighbouring threads read neighbouring addresses.
    __device__ void place(int n, int &line, int &k) const {
        int number = (n * SIDE + threadIdx.y) * SIDE + threadIdx.x;
        line = along == 1 ? number / DEPTH : number % TILE;
        k = along == 1 ? number % DEPTH : number / TILE;
    }

    __device__ void fetch(float *held, Size top, Size start, Size depth) const {
#pragma unroll
        for (int n = 0; n < LOADS; n++) {
            int line, k;
            place(n, line, k);
            Size i = top + line, j = start + k;
            held[n] = j >= depth ? 0 : i < lines ? data[i * across + j * along] : beyond;
        }
    }

    __device__ void share(const float *held, float (*tile)[TILE + 1]) const {
#pragma unroll
        for (int n = 0; n < LOADS; n++) {
            int line, k;
            place(n, line, k);
            tile[k][line] = held[n];
        }
    }
};

// Calls finish(i, j, dot(a[i], b[j])) for this block's results in the first `width` columns.
template <class Finish>
__device__ inline void product(Operand a, Operand b, Size depth, Size width, Finish finish) {
    __shared__ float left[DEPTH][TILE + 1], right[DEPTH][TILE + 1];  // + 1 spreads them over the banks
    Size top = (Size)blockIdx.x * TILE, first = (Size)blockIdx.y * TILE;
    float held_a[LOADS], held_b[LOADS], sums[EACH][EACH] = {};
    a.fetch(held_a, top, 0, depth), b.fetch(held_b, first, 0, depth);
    for (Size start = 0; start < depth; start += DEPTH) {
        a.share(held_a, left), b.share(held_b, right);
        __syncthreads();
        // The next tiles travel while these are multiplied.
        a.fetch(held_a, top, start + DEPTH, depth), b.fetch(held_b, first, start + DEPTH, depth);
#pragma unroll
        for (int k = 0; k < DEPTH; k++) {
#pragma unroll
            for (int n = 0; n < EACH * EACH; n++) {
                float &sum = sums[n / EACH][n % EACH];
                sum = fmaf(left[k][threadIdx.y + n / EACH * SIDE], right[k][threadIdx.x + n % EACH * SIDE], sum);
            }
        }
        __syncthreads();
    }
#pragma unroll
    for (int n = 0; n < EACH * EACH; n++) {
        Size i = top + threadIdx.y + n / EACH * SIDE, j = first + threadIdx.x + n % EACH * SIDE;
        if (i < a.lines && j < width) finish(i, j, sums[n / EACH][n % EACH] + 0.0f);
    }
}

// A matrix, with its steps between rows and between columns.
#define MATRIX(name) const float *name, Size name##_row, Size name##_column

extern "C" __global__ void forward(
    Size rows, Size outputs, Size inputs, MATRIX(x), MATRIX(W), const float *b, Size with_tanh, float *y
) {
    Operand given = {x, x_row, x_column, rows, 0}, weights = {W, W_row, W_column, outputs, 0};
    product(given, weights, inputs, outputs, [&](Size i, Size o, float dot) {
        float h = b ? dot + b[o] : dot;
        y[i * outputs + o] = with_tanh ? our_tanh(h) : h;
    });
}

// x is null unless it came out of a tanh.
extern "C" __global__ void backward(
    Size rows, Size inputs, Size outputs, MATRIX(gy), MATRIX(W), MATRIX(x), float *gx
) {
    Operand above = {gy, gy_row, gy_column, rows, 0}, weights = {W, W_column, W_row, inputs, 0};
    product(above, weights, outputs, inputs, [&](Size i, Size k, float dot) {
        float h = x ? x[i * x_row + k * x_column] : 0;
        gx[i * inputs + k] = x ? dot * (1 - h * h) : dot;
    });
}

// Adam takes each gradient from its register. The bias is a last weight, whose input is always 1.
extern "C" __global__ void learn(
    Size outputs, Size width, Size rows, MATRIX(gy), MATRIX(x),
    float *W, float *W_m, float *W_v, float *b, float *b_m, float *b_v,
    const float *size, float rate1, float rate2, float eps
) {
    Size inputs = width - 1;
    Operand above = {gy, gy_column, gy_row, outputs, 0}, given = {x, x_column, x_row, inputs, 1};
    Adam adam = {*size, rate1, rate2, eps};
    product(above, given, rows, width, [&](Size o, Size k, float g) {
        Size at = o * inputs + k;
        if (k < inputs) adam.move(g, W[at], W_m[at], W_v[at]);
        else adam.move(g, b[o], b_m[o], b_v[o]);
    });
}

__device__ inline double power(double x, Size t) {
    double p = 1;
    for (; t; t >>= 1, x = x * x) p = t & 1 ? p * x : p;
    return p;
}

// The count lives here, so that every step launches the same work.
extern "C" __global__ void count_step(Size *t, float *size, double alpha, double beta1, double beta2) {
    ++*t;
    *size = alpha * sqrt(1 - power(beta2, *t)) / (1 - power(beta1, *t));
}
