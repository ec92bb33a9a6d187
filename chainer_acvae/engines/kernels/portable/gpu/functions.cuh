// The functions of docs/portable.md. They need --fmad=false and --ftz=false.

typedef long long Size;

#define INFINITE __int_as_float(0x7F800000)
#define LN2_HIGH 0.693145751953125f
#define LN2_LOW 1.428606765330187e-6f
#define ROUNDER 12583039.0f
#define RATIO(a, b) (float)((double)(a) / (b))

// s and p such that e^x = s * (1 + p), where s is a power of two.
struct Reduced { float s, p; };

__device__ inline Reduced reduced(float x) {
    float t = fmaf(x, 1.4426950408889634f, ROUNDER), n = t - ROUNDER;
    float r = fmaf(n, -LN2_LOW, fmaf(n, -LN2_HIGH, x));
    float q = fmaf(fmaf(RATIO(1, 5040), r, RATIO(1, 720)), r, RATIO(1, 120));
    q = fmaf(fmaf(fmaf(q, r, RATIO(1, 24)), r, RATIO(1, 6)), r, 0.5f);
    return {__int_as_float((unsigned)__float_as_int(t) << 23), fmaf(q * r, r, r)};
}

__device__ inline float our_exp(float x) {
    Reduced e = reduced(x);
    return x < -87 ? 0 : x > 88 ? INFINITE : fmaf(e.s, e.p, e.s);
}

__device__ inline float our_tanh(float x) {
    float a = fabsf(x) > 10 ? 10 : fabsf(x);
    Reduced twice = reduced(a + a);
    float e = fmaf(twice.s, twice.p, twice.s - 1), t = e / (e + 2);
    return x < 0 ? 0 - t : t;
}

__device__ inline float our_log(float x) {
    unsigned bits = __float_as_int(x);
    float e = (int)(bits >> 23) - 127, f = __int_as_float((bits & 0x7FFFFF) | 0x3F800000);
    if (f > 1.4142135623730951f) f = f * 0.5f, e = e + 1;
    float g = f - 1, s = g / (g + 2), z = s * s;
    float r = z * fmaf(fmaf(fmaf(RATIO(2, 9), z, RATIO(2, 7)), z, RATIO(2, 5)), z, RATIO(2, 3));
    return x < INFINITE ? fmaf(e, LN2_HIGH, fmaf(e, LN2_LOW, fmaf(s, r - g, g))) : x;
}

// Unlike fmaxf, it keeps a NaN in `a`.
__device__ inline float larger(float a, float b) { return a < b ? b : a; }

template <class Term> __device__ inline float sum_of(Size count, Term term) {
    float total = 0;
    for (Size n = 0; n < count; n++) total = total + term(n);
    return total;
}

template <class Term> __device__ inline float peak_of(Size count, Term term) {
    float peak = term(0);
    for (Size n = 1; n < count; n++) peak = larger(peak, term(n));
    return peak;
}

struct Adam {
    float size, rate1, rate2, eps;

    __device__ void move(float g, float &w, float &m, float &v) const {
        g = fabsf(g) < 0x1p-55f ? 0 : g;
        float first = fmaf(rate1, g - m, m), second = fmaf(rate2, g * g - v, v);
        m = first = fabsf(first) < 0x1p-100f ? 0 : first;
        v = second = second < 0x1p-100f ? 0 : second;
        w = w - size * first / (sqrtf(second) + eps);
    }
};
