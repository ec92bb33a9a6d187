/* The paper's training step in plain C99, written from docs/portable.md alone.
 *
 *     cc -std=c99 -O3 -march=native -ffp-contract=off portable.c -o port -lm
 *     ./port < inputs.bin | sha256sum
 *
 * Reads inputs.bin, takes one step for each batch in it, and writes weights.bin. -O3 and
 * -march=native change only the speed; without -ffp-contract=off a compiler may fuse a * b + c.
 */
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if FLT_EVAL_METHOD != 0
#error "every float operation must round to binary32"
#endif

enum { ROWS = 100, PIXELS = 784, DIGITS = 10, LATENT = 20, HIDDEN = 500, WIDEST = PIXELS + DIGITS };

/* w holds W[out][in] and then b[out], as the files do; Adam's m and v lie likewise. */
typedef struct { int in, out; float *w, *m, *v; } Layer;
/* x, hidden and y keep the last forward pass. */
typedef struct { Layer l1, l2; float *x, *hidden, *y; } Network;

static void fail(const char *why) {
    fprintf(stderr, "portable: %s\n", why);
    exit(EXIT_FAILURE);
}

/* Functions */

#define F(constant) ((float)(constant)) /* computed in binary64, then rounded */
static const float H = F(0.693145751953125), L = F(1.428606765330187e-6), R = 12583039;

static uint32_t bits(float x) { uint32_t u; memcpy(&u, &x, sizeof u); return u; }
static float from_bits(uint32_t u) { float x; memcpy(&x, &u, sizeof x); return x; }

typedef struct { float s, p; } Reduced; /* exp(x) = s * (1 + p) */

static Reduced reduce(float x) {
    float t = fmaf(x, F(1.4426950408889634), R), n = t - R;
    float r = fmaf(n, -L, fmaf(n, -H, x));
    float q = fmaf(fmaf(F(1.0 / 5040), r, F(1.0 / 720)), r, F(1.0 / 120));
    q = fmaf(fmaf(fmaf(q, r, F(1.0 / 24)), r, F(1.0 / 6)), r, 0.5f);
    return (Reduced){from_bits(bits(t) << 23), fmaf(q * r, r, r)};
}

static float exp32(float x) {
    Reduced r = reduce(x);
    return x < -87 ? 0 : x > 88 ? INFINITY : fmaf(r.s, r.p, r.s);
}

static float tanh32(float x) {
    float a = fabsf(x) < 10 ? fabsf(x) : 10;
    Reduced r = reduce(a + a);
    float e = fmaf(r.s, r.p, r.s - 1), t = e / (e + 2);
    return x < 0 ? 0 - t : t;
}

static float log32(float x) {
    float e = (float)(bits(x) >> 23) - 127, f = from_bits((bits(x) & 0x7FFFFF) | 0x3F800000);
    if (f > F(1.4142135623730951)) { f = f * 0.5f; e = e + 1; }
    float g = f - 1, s = g / (g + 2), z = s * s;
    float r = z * fmaf(fmaf(fmaf(F(2.0 / 9), z, F(2.0 / 7)), z, F(2.0 / 5)), z, F(2.0 / 3));
    return fmaf(e, H, fmaf(e, L, fmaf(s, r - g, g)));
}

/* p = exp(log_softmax(row)) */
static void softmax(float *p, const float *row, int n) {
    float max = row[0], sum = 0;
    for (int j = 1; j < n; j++) max = row[j] > max ? row[j] : max;
    for (int j = 0; j < n; j++) sum += exp32(row[j] - max);
    for (int j = 0; j < n; j++) p[j] = exp32((row[j] - max) - log32(sum));
}

/* Matrices, all row-major */

/* y[rows][cols] = a[rows][depth] b[depth][cols]. A row's dots advance side by side, each by
 * rising k, so the inner loop vectorises without reordering any of them. */
static void multiply(float *restrict y, const float *a, const float *b,
                     int rows, int depth, int cols) {
    for (int i = 0; i < rows; i++, y += cols, a += depth) {
        for (int j = 0; j < cols; j++) y[j] = 0;
        for (int k = 0; k < depth; k++) {
            if (a[k] == 0) continue;
            for (int j = 0; j < cols; j++) y[j] = fmaf(a[k], b[k * cols + j], y[j]);
        }
        for (int j = 0; j < cols; j++) y[j] = y[j] + 0;
    }
}

/* The result lasts until the next call. */
static const float *transposed(const float *a, int rows, int cols) {
    static float t[WIDEST * HIDDEN];
    for (int j = 0; j < cols; j++)
        for (int i = 0; i < rows; i++) t[j * rows + i] = a[i * cols + j];
    return t;
}

/* y = [a | b] */
static void join(float *y, const float *a, int a_cols, const float *b, int b_cols) {
    for (int i = 0; i < ROWS; i++) {
        for (int j = 0; j < a_cols; j++) *y++ = *a++;
        for (int j = 0; j < b_cols; j++) *y++ = *b++;
    }
}

/* Layers and Adam */

static int weight_count(const Layer *l) { return l->out * l->in + l->out; }

static void layer_forward(const Layer *l, const float *x, float *y) {
    const float *b = l->w + l->out * l->in;
    multiply(y, x, transposed(l->w, l->out, l->in), ROWS, l->in, l->out);
    for (int i = 0; i < ROWS; i++)
        for (int o = 0; o < l->out; o++) y[i * l->out + o] += b[o];
}

static double power(double x, unsigned long t) {
    double p = 1;
    for (; t; t >>= 1, x = x * x)
        if (t & 1) p = p * x;
    return p;
}

static float adam_size(unsigned long t) {
    return (float)(0.001 * sqrt(1 - power(0.999, t)) / (1 - power(0.9, t)));
}

static float zero_below(float least, float x) { return fabsf(x) < least ? 0 : x; }

static void adam(Layer *l, const float *gradient, float size) {
    float *w = l->w, *m = l->m, *v = l->v;
    for (int j = 0; j < weight_count(l); j++) {
        float g = zero_below(0x1p-55f, gradient[j]);
        m[j] = zero_below(0x1p-100f, fmaf(F(1 - 0.9), g - m[j], m[j]));
        v[j] = zero_below(0x1p-100f, fmaf(F(1 - 0.999), g * g - v[j], v[j]));
        w[j] = w[j] - size * m[j] / (sqrtf(v[j]) + F(1e-8));
    }
}

static void layer_move(Layer *l, const float *x, const float *gy, float size) {
    static float gradient[WIDEST * HIDDEN + WIDEST];
    float *gb = gradient + l->out * l->in;
    multiply(gradient, transposed(gy, ROWS, l->out), x, l->out, ROWS, l->in);
    for (int o = 0; o < l->out; o++) {
        gb[o] = 0;
        for (int i = 0; i < ROWS; i++) gb[o] += gy[i * l->out + o];
    }
    adam(l, gradient, size);
}

/* Networks */

static void forward(Network *n) {
    layer_forward(&n->l1, n->x, n->hidden);
    for (int j = 0; j < ROWS * HIDDEN; j++) n->hidden[j] = tanh32(n->hidden[j]);
    layer_forward(&n->l2, n->hidden, n->y);
}

/* Takes gy back through l2 and the tanh, to g1 at l1's output; then through l1, if gx is given. */
static void backward(const Network *n, const float *gy, float *g1, float *gx) {
    multiply(g1, gy, n->l2.w, ROWS, n->l2.out, HIDDEN);
    for (int j = 0; j < ROWS * HIDDEN; j++) g1[j] = g1[j] * (1 - n->hidden[j] * n->hidden[j]);
    if (gx) multiply(gx, g1, n->l1.w, ROWS, HIDDEN, n->l1.in);
}

static void move(Network *n, const float *gy, const float *g1, float size) {
    layer_move(&n->l1, n->x, g1, size);
    layer_move(&n->l2, n->hidden, gy, size);
}

/* The paper's step */

static void step(Network *adversary, Network *decoder, Network *encoder,
                 const float *x, const float *s, const float *noise, float size) {
    static float sigma[ROWS * LATENT], p[ROWS * DIGITS], g1[ROWS * HIDDEN];
    static float go[ROWS * PIXELS], ga[ROWS * DIGITS], g_mu_ell[ROWS * 2 * LATENT];
    static float gz_decoder[ROWS * (LATENT + DIGITS)], gz_adversary[ROWS * LATENT];
    const float c = F(1.0 / 100), h = 0.5f * c;
    const float k = c * -20; /* a binary32 product, one ulp from F(-0.2) */
    float *z = adversary->x;

    join(encoder->x, x, PIXELS, s, DIGITS);
    forward(encoder);
    for (int i = 0, at = 0; i < ROWS; i++) {
        const float *mu = encoder->y + i * 2 * LATENT, *ell = mu + LATENT;
        for (int j = 0; j < LATENT; j++, at++) {
            sigma[at] = exp32(0.5f * ell[j]);
            z[at] = mu[j] + sigma[at] * noise[at];
        }
    }
    join(decoder->x, z, LATENT, s, DIGITS);
    forward(decoder);
    forward(adversary);
    for (int i = 0; i < ROWS; i++) softmax(p + i * DIGITS, adversary->y + i * DIGITS, DIGITS);

    for (int j = 0; j < ROWS * PIXELS; j++) go[j] = (1 / (1 + exp32(0 - decoder->y[j])) - x[j]) * c;
    backward(decoder, go, g1, gz_decoder);
    move(decoder, go, g1, size);

    for (int j = 0; j < ROWS * DIGITS; j++) ga[j] = p[j] * k - s[j] * k;
    backward(adversary, ga, g1, gz_adversary);
    for (int i = 0, at = 0; i < ROWS; i++) {
        const float *mu = encoder->y + i * 2 * LATENT, *ell = mu + LATENT;
        float *g_mu = g_mu_ell + i * 2 * LATENT, *g_ell = g_mu + LATENT;
        for (int j = 0; j < LATENT; j++, at++) {
            float gz = gz_decoder[i * (LATENT + DIGITS) + j] + gz_adversary[at];
            g_mu[j] = (0 + gz) + (h * mu[j] + h * mu[j]);
            g_ell[j] = 0.5f * (sigma[at] * (0 + gz * noise[at])) + (exp32(ell[j]) * h - h);
        }
    }
    backward(encoder, g_mu_ell, g1, NULL);
    move(encoder, g_mu_ell, g1, size);

    for (int j = 0; j < ROWS * DIGITS; j++) ga[j] = p[j] * c - s[j] * c;
    backward(adversary, ga, g1, NULL);
    move(adversary, ga, g1, size);
}

/* Files, little-endian on any host */

static void read_floats(float *x, int count) {
    for (int j = 0; j < count; j++) {
        unsigned char b[4];
        if (fread(b, 1, 4, stdin) != 4) fail(ferror(stdin) ? "cannot read" : "truncated input");
        x[j] = from_bits(b[0] | (uint32_t)b[1] << 8 | (uint32_t)b[2] << 16 | (uint32_t)b[3] << 24);
    }
}

static void write_floats(const float *x, int count) {
    for (int j = 0; j < count; j++)
        for (int shift = 0; shift < 32; shift += 8) putchar(bits(x[j]) >> shift & 0xFF);
}

static int more_input(void) { return ungetc(getchar(), stdin) != EOF || ferror(stdin); }

static float *zeros(int count) {
    float *x = calloc(count, sizeof *x);
    if (!x) fail("out of memory");
    return x;
}

static Layer read_layer(int in, int out) {
    int count = out * in + out;
    Layer l = {in, out, zeros(count), zeros(count), zeros(count)};
    read_floats(l.w, count);
    return l;
}

static Network read_network(int in, int out) {
    Layer l1 = read_layer(in, HIDDEN);
    Layer l2 = read_layer(HIDDEN, out);
    return (Network){l1, l2, zeros(ROWS * in), zeros(ROWS * HIDDEN), zeros(ROWS * out)};
}

static void write_network(const Network *n) {
    write_floats(n->l1.w, weight_count(&n->l1));
    write_floats(n->l2.w, weight_count(&n->l2));
}

int main(void) {
    static float x[ROWS * PIXELS], s[ROWS * DIGITS], noise[ROWS * LATENT];
    static Network adversary, decoder, encoder;
    adversary = read_network(LATENT, DIGITS);
    decoder = read_network(LATENT + DIGITS, PIXELS);
    encoder = read_network(PIXELS + DIGITS, 2 * LATENT);
    for (unsigned long t = 1; more_input(); t++) {
        read_floats(x, ROWS * PIXELS);
        read_floats(s, ROWS * DIGITS);
        read_floats(noise, ROWS * LATENT);
        step(&adversary, &decoder, &encoder, x, s, noise, adam_size(t));
    }
    write_network(&adversary);
    write_network(&decoder);
    write_network(&encoder);
    if (fflush(stdout) || ferror(stdout)) fail("cannot write");
    return 0;
}
