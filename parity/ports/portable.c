/* Wang et al. in plain C99, as docs/portable.md specifies it. It writes the trained weights.
 *
 *     cc -std=c99 -O3 -march=native -fno-math-errno -ffp-contract=off portable.c -o port -lm
 *     python -m parity bits kit --steps 0
 *     ./port kit --cond full --lambda 20 | sha256sum
 *
 * The folder holds MNIST's four files, unpacked, and ziggurat.txt. --cond, --lambda, --gamma,
 * --seed and --epochs are those of train.py, and each epoch's test ELBO goes to standard error.
 * --steps N stops after N steps, and --trace FOLDER writes the last step's tensors there.
 * With no arguments, it takes the weights and batches of an inputs.bin from standard input.
 *
 * Without -ffp-contract=off a compiler may fuse a * b + c. The other flags change only the speed.
 */
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if FLT_EVAL_METHOD != 0
#error "every float operation must round to binary32"
#endif

enum { PIXELS = 784, DIGITS = 10, LATENT = 20, HIDDEN = 500, WIDEST = PIXELS + DIGITS };
enum { TRAIN_IMAGES = 60000, ROWS = 100, EPOCH = TRAIN_IMAGES / ROWS };
enum { TEST_IMAGES = 10000, TEST_ROWS = 250 };

/* w holds W[out][in] and then b[out], as the files do; Adam's m and v lie likewise. */
typedef struct { char name[16]; int in, out; float *w, *m, *v; } Layer;
/* x, hidden and y keep the last forward pass. */
typedef struct { const char *name; Layer l1, l2; float *x, *hidden, *y; } Network;
typedef struct { Network adversary, decoder, encoder; float lambda, gamma; } Model;
typedef struct {
    int rows;
    float x[TEST_ROWS * PIXELS], s[TEST_ROWS * DIGITS], noise[TEST_ROWS * LATENT];
} Batch;

static void fail(const char *why, const char *what) {
    fprintf(stderr, "portable: %s %s\n", why, what);
    exit(EXIT_FAILURE);
}

/* Functions */

#define F(constant) ((float)(constant)) /* computed in binary64, then rounded */
static const float H = F(0.693145751953125), L = F(1.428606765330187e-6), R = 12583039;

static uint32_t bits(float x) { uint32_t u; memcpy(&u, &x, sizeof u); return u; }
static float from_bits(uint32_t u) { float x; memcpy(&x, &u, sizeof x); return x; }

typedef struct { float s, p; } Reduced; /* exp(x) = s * (1 + p) */

static inline Reduced reduce(float x) {
    float t = fmaf(x, F(1.4426950408889634), R), n = t - R;
    float r = fmaf(n, -L, fmaf(n, -H, x));
    float q = fmaf(fmaf(F(1.0 / 5040), r, F(1.0 / 720)), r, F(1.0 / 120));
    q = fmaf(fmaf(fmaf(q, r, F(1.0 / 24)), r, F(1.0 / 6)), r, 0.5f);
    return (Reduced){from_bits(bits(t) << 23), fmaf(q * r, r, r)};
}

static inline float exp32(float x) {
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

static float sum(const float *x, int count, int stride) {
    float total = 0;
    for (int j = 0; j < count; j++) total += x[j * stride];
    return total;
}

/* p = exp(log_softmax(row)) */
static void softmax(float *p, const float *row, int n) {
    float max = row[0];
    for (int j = 1; j < n; j++) max = row[j] > max ? row[j] : max;
    for (int j = 0; j < n; j++) p[j] = exp32(row[j] - max);
    float log_sum = log32(sum(p, n, 1));
    for (int j = 0; j < n; j++) p[j] = exp32((row[j] - max) - log_sum);
}

/* Random streams */

typedef struct { uint64_t high, low; } Wide; /* 128 bits, which C99 lacks */
typedef struct { Wide state, increment; int has_half; uint32_t half; } Stream;
static struct { uint64_t k; double w, f; } ziggurat[256];

static Wide wide_sum(Wide a, Wide b) {
    return (Wide){a.high + b.high + (a.low + b.low < a.low), a.low + b.low};
}

static Wide wide_product(Wide a, Wide b) {
    uint64_t a0 = (uint32_t)a.low, a1 = a.low >> 32, b0 = (uint32_t)b.low, b1 = b.low >> 32;
    uint64_t first = a1 * b0 + (a0 * b0 >> 32), second = a0 * b1 + (uint32_t)first;
    uint64_t carry = a1 * b1 + (first >> 32) + (second >> 32);
    return (Wide){a.high * b.low + a.low * b.high + carry, a.low * b.low};
}

static void advance(Stream *g) {
    const Wide multiplier = {0x2360ED051FC65DA4, 0x4385DF649FCCF645};
    g->state = wide_sum(wide_product(g->state, multiplier), g->increment);
}

static uint32_t crc32(const char *text) {
    uint32_t c = 0xFFFFFFFF;
    for (; *text; text++) {
        c ^= (unsigned char)*text;
        for (int bit = 0; bit < 8; bit++) c = c >> 1 ^ (c & 1 ? 0xEDB88320 : 0);
    }
    return ~c;
}

typedef struct { uint32_t h, m; } Hasher;

static uint32_t hash(Hasher *by, uint32_t u) {
    u ^= by->h;
    by->h *= by->m;
    u *= by->h;
    return u ^ u >> 16;
}

static uint32_t mix(uint32_t a, uint32_t b) {
    uint32_t u = 0xCA01F9DD * a - 0x4973F715 * b;
    return u ^ u >> 16;
}

static Stream stream(uint64_t seed, const char *purpose, uint32_t epoch) {
    uint32_t key[6] = {(uint32_t)seed, (uint32_t)(seed >> 32), 0, 0, crc32(purpose), epoch};
    uint32_t pool[4];
    Hasher in = {0x43B0D7E5, 0x931E8875}, out = {0x8B51F9DD, 0x58F38DED};
    uint64_t q[4] = {0};
    for (int j = 0; j < 4; j++) pool[j] = hash(&in, key[j]);
    for (int i = 0; i < 6; i++)
        for (int j = 0; j < 4; j++)
            if (i != j) pool[j] = mix(pool[j], hash(&in, i < 4 ? pool[i] : key[i]));
    for (int i = 0; i < 8; i++) q[i / 2] |= (uint64_t)hash(&out, pool[i % 4]) << i % 2 * 32;
    Wide increment = {q[2] << 1 | q[3] >> 63, q[3] << 1 | 1};
    Stream g = {wide_sum((Wide){q[0], q[1]}, increment), increment, 0, 0};
    advance(&g);
    return g;
}

static uint64_t next64(Stream *g) {
    advance(g);
    uint64_t u = g->state.high ^ g->state.low, turn = g->state.high >> 58;
    return u >> turn | u << (-turn & 63);
}

static uint32_t next32(Stream *g) {
    if (!(g->has_half = !g->has_half)) return g->half;
    uint64_t u = next64(g);
    g->half = (uint32_t)(u >> 32);
    return (uint32_t)u;
}

static double uniform(Stream *g) { return (double)(next64(g) >> 11) * 0x1p-53; }

static double normal_tail(Stream *g) {
    for (;;) {
        double a = -0.27366123732975828 * log1p(-uniform(g));
        double b = -log1p(-uniform(g));
        if (b + b > a * a) return 3.6541528853610088 + a;
    }
}

static double normal(Stream *g) {
    for (;;) {
        uint64_t u = next64(g), i = u & 255, r = u >> 9 & 0xFFFFFFFFFFFFF;
        double x = (u >> 8 & 1 ? -1 : 1) * ((double)r * ziggurat[i].w);
        if (r < ziggurat[i].k) return x;
        if (i == 0) return (r >> 8 & 1 ? -1 : 1) * normal_tail(g);
        double y = (ziggurat[i - 1].f - ziggurat[i].f) * uniform(g) + ziggurat[i].f;
        if (y < exp(-0.5 * x * x)) return x;
    }
}

static void permutation(Stream g, uint32_t *order, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) order[i] = i;
    for (uint32_t i = count - 1; i > 0; i--) {
        uint32_t mask = 1, j, moved = order[i];
        while (mask < i) mask = mask << 1 | 1;
        do j = next32(&g) & mask; while (j > i);
        order[i] = order[j];
        order[j] = moved;
    }
}

/* Files, little-endian on any host */

static FILE *open_file(const char *folder, const char *name, const char *mode) {
    char path[4096];
    FILE *file = NULL;
    if (snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path)
        file = fopen(path, mode);
    if (!file) fail("cannot open", path);
    return file;
}

static void read_floats(float *x, int count) {
    for (int j = 0; j < count; j++) {
        unsigned char b[4];
        if (fread(b, 1, 4, stdin) != 4) fail(ferror(stdin) ? "cannot read" : "truncated", "input");
        x[j] = from_bits(b[0] | (uint32_t)b[1] << 8 | (uint32_t)b[2] << 16 | (uint32_t)b[3] << 24);
    }
}

static void write_floats(FILE *file, const float *x, int count) {
    for (int j = 0; j < count; j++)
        for (int shift = 0; shift < 32; shift += 8) putc(bits(x[j]) >> shift & 0xFF, file);
    if (fflush(file) || ferror(file)) fail("cannot write:", strerror(errno));
}

static const char *trace_folder; /* set only during the step that is traced */

/* Writes the file `owner` + `part` + ".bin". */
static void trace(const char *owner, const char *part, const float *x, int count) {
    char name[64];
    if (!trace_folder) return;
    snprintf(name, sizeof name, "%s%s.bin", owner, part);
    FILE *file = open_file(trace_folder, name, "wb");
    write_floats(file, x, count);
    fclose(file);
}

static void read_ziggurat(const char *folder) {
    FILE *file = open_file(folder, "ziggurat.txt", "r");
    for (int i = 0; i < 256; i++) {
        uint64_t w, f;
        if (fscanf(file, "%" SCNx64 "%" SCNx64 "%" SCNx64, &ziggurat[i].k, &w, &f) != 3)
            fail("there are not 256 rows in", "ziggurat.txt");
        memcpy(&ziggurat[i].w, &w, sizeof w);
        memcpy(&ziggurat[i].f, &f, sizeof f);
    }
    fclose(file);
}

static void *zeros(int count, int size) {
    void *x = calloc(count, size);
    if (!x) fail("out of", "memory");
    return x;
}

static unsigned char *read_idx(const char *folder, const char *name, int header, int count) {
    FILE *file = open_file(folder, name, "rb");
    unsigned char *bytes = zeros(count + 1, 1);
    if (fseek(file, header, SEEK_SET) || (int)fread(bytes, 1, count + 1, file) != count)
        fail("not the size of MNIST's unpacked file:", name);
    fclose(file);
    return bytes;
}

/* Matrices, all row-major */

/* y[rows][cols] = a[rows][depth] b[depth][cols]. A tile's dots advance side by side, each by
 * rising k, so the loops vectorise without reordering any of them. */
static void multiply(float *y, const float *a, const float *b, int rows, int depth, int cols) {
    enum { HIGH = 5, WIDE = 64 };
    static float band[WIDEST][WIDE];
    for (int left = 0; left < cols; left += WIDE) {
        int width = cols - left < WIDE ? cols - left : WIDE;
        for (int k = 0; k < depth; k++) memcpy(band[k], b + k * cols + left, width * sizeof *b);
        for (int top = 0; top < rows; top += HIGH) {
            float t[HIGH][WIDE] = {{0}};
            const float *row[HIGH];
            for (int i = 0; i < HIGH; i++) row[i] = a + (top + i < rows ? top + i : top) * depth;
            for (int k = 0; k < depth; k++)
                for (int j = 0; j < WIDE; j++)
                    for (int i = 0; i < HIGH; i++) t[i][j] = fmaf(row[i][k], band[k][j], t[i][j]);
            for (int i = 0; i < HIGH && top + i < rows; i++)
                for (int j = 0; j < width; j++) y[(top + i) * cols + left + j] = t[i][j] + 0;
        }
    }
}

/* The result lasts until the next call. */
static const float *transposed(const float *a, int rows, int cols) {
    static float t[WIDEST * HIDDEN];
    for (int j = 0; j < cols; j++)
        for (int i = 0; i < rows; i++) t[j * rows + i] = a[i * cols + j];
    return t;
}

/* Layers and Adam */

static int weight_count(const Layer *l) { return l->out * l->in + l->out; }

static void layer_forward(const Layer *l, const float *x, float *y, int rows) {
    const float *b = l->w + l->out * l->in;
    multiply(y, x, transposed(l->w, l->out, l->in), rows, l->in, l->out);
    for (int i = 0; i < rows; i++)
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

static void trace_layer(const Layer *l, const char *part, const float *values) {
    char name[32];
    snprintf(name, sizeof name, "%s.W", l->name);
    trace(name, part, values, l->out * l->in);
    snprintf(name, sizeof name, "%s.b", l->name);
    trace(name, part, values + l->out * l->in, l->out);
}

static void layer_move(Layer *l, const float *x, const float *gy, float size) {
    static float gradient[WIDEST * HIDDEN + WIDEST];
    multiply(gradient, transposed(gy, ROWS, l->out), x, l->out, ROWS, l->in);
    for (int o = 0; o < l->out; o++) gradient[l->out * l->in + o] = sum(gy + o, ROWS, l->out);
    trace_layer(l, "", l->w);
    trace_layer(l, ".g", gradient);
    adam(l, gradient, size);
    trace_layer(l, ".m", l->m);
    trace_layer(l, ".v", l->v);
    trace_layer(l, ".new", l->w);
}

/* Networks */

/* Its input is [given | s] if it is wider than what is given. */
static void forward(Network *n, const float *given, int cols, const Batch *batch) {
    const int rows = batch->rows, in = n->l1.in;
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < in; j++)
            n->x[i * in + j] = j < cols ? given[i * cols + j] : batch->s[i * DIGITS + j - cols];
    layer_forward(&n->l1, n->x, n->hidden, rows);
    trace(n->l1.name, ".y", n->hidden, rows * HIDDEN);
    for (int j = 0; j < rows * HIDDEN; j++) n->hidden[j] = tanh32(n->hidden[j]);
    trace(n->name, ".tanh", n->hidden, rows * HIDDEN);
    layer_forward(&n->l2, n->hidden, n->y, rows);
    trace(n->l2.name, ".y", n->y, rows * n->l2.out);
}

/* Takes gy back through l2 and the tanh, to g1 at l1's output; then through l1, if gx is given. */
static void backward(const Network *n, const char *name, const float *gy, float *g1, float *gx) {
    trace(name, ".l2.gy", gy, ROWS * n->l2.out);
    multiply(g1, gy, n->l2.w, ROWS, n->l2.out, HIDDEN);
    trace(name, ".l2.gx", g1, ROWS * HIDDEN);
    for (int j = 0; j < ROWS * HIDDEN; j++) g1[j] = g1[j] * (1 - n->hidden[j] * n->hidden[j]);
    trace(name, ".l1.gy", g1, ROWS * HIDDEN);
    if (!gx) return;
    multiply(gx, g1, n->l1.w, ROWS, HIDDEN, n->l1.in);
    trace(name, ".l1.gx", gx, ROWS * n->l1.in);
}

static void learn(Network *n, const float *gy, float *gx, float size) {
    static float g1[ROWS * HIDDEN];
    backward(n, n->name, gy, g1, gx);
    layer_move(&n->l1, n->x, g1, size);
    layer_move(&n->l2, n->hidden, gy, size);
}

/* The paper's step, and its test */

static void autoencode(Model *model, const Batch *batch, float *sigma, float *z) {
    forward(&model->encoder, batch->x, PIXELS, batch);
    for (int i = 0, at = 0; i < batch->rows; i++) {
        const float *mu = model->encoder.y + i * 2 * LATENT, *ell = mu + LATENT;
        for (int j = 0; j < LATENT; j++, at++) {
            sigma[at] = exp32(0.5f * ell[j]);
            z[at] = mu[j] + sigma[at] * batch->noise[at];
        }
    }
    forward(&model->decoder, z, LATENT, batch);
}

static void step(Model *model, const Batch *batch, float size) {
    static float sigma[ROWS * LATENT], z[ROWS * LATENT], p[ROWS * DIGITS], g1[ROWS * HIDDEN];
    static float go[ROWS * PIXELS], ga[ROWS * DIGITS], g_mu_ell[ROWS * 2 * LATENT];
    static float gx_decoder[ROWS * (LATENT + DIGITS)], gx_censor[ROWS * LATENT], gz[ROWS * LATENT];
    Network *adversary = &model->adversary, *decoder = &model->decoder, *encoder = &model->encoder;
    const float *x = batch->x, *s = batch->s, *noise = batch->noise;
    const float c = F(1.0 / 100), h = 0.5f * (c * model->gamma);
    const float d = c * -model->lambda; /* at 20, one ulp from F(-0.2) */

    autoencode(model, batch, sigma, z);
    forward(adversary, z, LATENT, batch);
    for (int i = 0; i < ROWS; i++) softmax(p + i * DIGITS, adversary->y + i * DIGITS, DIGITS);

    for (int j = 0; j < ROWS * PIXELS; j++) go[j] = (1 / (1 + exp32(0 - decoder->y[j])) - x[j]) * c;
    learn(decoder, go, gx_decoder, size);

    for (int j = 0; j < ROWS * DIGITS; j++) ga[j] = p[j] * d - s[j] * d;
    backward(adversary, "censor", ga, g1, gx_censor);
    for (int i = 0, at = 0; i < ROWS; i++) {
        const float *mu = encoder->y + i * 2 * LATENT, *ell = mu + LATENT;
        float *g_mu = g_mu_ell + i * 2 * LATENT, *g_ell = g_mu + LATENT;
        for (int j = 0; j < LATENT; j++, at++) {
            gz[at] = gx_decoder[i * decoder->l1.in + j] + gx_censor[at];
            g_mu[j] = gz[at] + (h * mu[j] + h * mu[j]);
            g_ell[j] = 0.5f * (sigma[at] * (gz[at] * noise[at])) + (exp32(ell[j]) * h - h);
        }
    }
    learn(encoder, g_mu_ell, NULL, size);

    for (int j = 0; j < ROWS * DIGITS; j++) ga[j] = p[j] * c - s[j] * c;
    learn(adversary, ga, NULL, size);

    trace("x", "", x, ROWS * PIXELS);
    trace("s", "", s, ROWS * DIGITS);
    trace("noise", "", noise, ROWS * LATENT);
    trace("sigma", "", sigma, ROWS * LATENT);
    trace("z", "", z, ROWS * LATENT);
    trace("P", "", p, ROWS * DIGITS);
    trace("gz", "", gz, ROWS * LATENT);
    trace("size", "", &size, 1);
}

typedef struct { unsigned char *pixels, *labels; } Images;

static void fill(Batch *batch, Images images, const uint32_t *rows, int count, Stream *noise) {
    batch->rows = count;
    for (int i = 0; i < count; i++) {
        const unsigned char *image = images.pixels + rows[i] * PIXELS;
        for (int j = 0; j < PIXELS; j++) batch->x[i * PIXELS + j] = (float)image[j] / 255;
        for (int j = 0; j < DIGITS; j++) batch->s[i * DIGITS + j] = images.labels[rows[i]] == j;
    }
    for (int j = 0; j < count * LATENT; j++) batch->noise[j] = (float)normal(noise);
}

static float per_test_row(const float *terms, int cols) {
    float columns[PIXELS];
    for (int j = 0; j < cols; j++) columns[j] = sum(terms + j, TEST_ROWS, cols);
    return sum(columns, cols, 1) / TEST_ROWS;
}

static double test_elbo(Model *model, Images test, uint64_t seed) {
    static Batch batch;
    static float sigma[TEST_ROWS * LATENT], z[TEST_ROWS * LATENT], terms[TEST_ROWS * PIXELS];
    Stream noise = stream(seed, "evaluation", 0);
    double kl = 0, nll = 0;
    for (int first = 0; first < TEST_IMAGES; first += TEST_ROWS) {
        uint32_t rows[TEST_ROWS];
        for (int i = 0; i < TEST_ROWS; i++) rows[i] = first + i;
        fill(&batch, test, rows, TEST_ROWS, &noise);
        autoencode(model, &batch, sigma, z);
        for (int i = 0; i < TEST_ROWS; i++) {
            const float *mu = model->encoder.y + i * 2 * LATENT, *ell = mu + LATENT;
            for (int j = 0; j < LATENT; j++)
                terms[i * LATENT + j] = (mu[j] * mu[j] + exp32(ell[j]) - ell[j] - 1) * 0.5f;
        }
        kl += (double)per_test_row(terms, LATENT) * TEST_ROWS;
        for (int j = 0; j < TEST_ROWS * PIXELS; j++) {
            float o = model->decoder.y[j];
            terms[j] = log32(exp32(-fabsf(o)) + 1) + ((o > 0 ? o : 0) - o * batch.x[j]);
        }
        nll += (double)per_test_row(terms, PIXELS) * TEST_ROWS;
    }
    return -(kl / TEST_IMAGES) - nll / TEST_IMAGES;
}

/* A run */

typedef struct {
    const char *folder, *cond, *trace;
    double lambda, gamma;
    uint64_t seed, steps;
} Run;

static float *floats(int count) { return zeros(count, sizeof(float)); }

/* With no folder, the weights come from standard input. */
static Layer new_layer(const Run *run, Stream *g, const char *owner, int number, int in, int out) {
    int count = out * in + out;
    Layer l = {"", in, out, floats(count), floats(count), floats(count)};
    snprintf(l.name, sizeof l.name, "%s.l%d", owner, number);
    if (!run->folder) read_floats(l.w, count);
    else for (int j = 0; j < out * in; j++) l.w[j] = (float)(normal(g) / sqrt(in));
    return l;
}

static Network new_network(const Run *run, const char *name, int in, int out) {
    Stream g = stream(run->seed, name, 0);
    Layer l1 = new_layer(run, &g, name, 1, in, HIDDEN);
    Layer l2 = new_layer(run, &g, name, 2, HIDDEN, out);
    return (Network){
        name, l1, l2, floats(TEST_ROWS * in), floats(TEST_ROWS * HIDDEN), floats(TEST_ROWS * out)};
}

static void write_network(const Network *n) {
    write_floats(stdout, n->l1.w, weight_count(&n->l1));
    write_floats(stdout, n->l2.w, weight_count(&n->l2));
}

static void train_from_seed(Model *model, const Run *run) {
    static Batch batch;
    static uint32_t order[TRAIN_IMAGES];
    Images train = {read_idx(run->folder, "train-images-idx3-ubyte", 16, TRAIN_IMAGES * PIXELS),
                    read_idx(run->folder, "train-labels-idx1-ubyte", 8, TRAIN_IMAGES)};
    Images test = {read_idx(run->folder, "t10k-images-idx3-ubyte", 16, TEST_IMAGES * PIXELS),
                   read_idx(run->folder, "t10k-labels-idx1-ubyte", 8, TEST_IMAGES)};
    for (unsigned long epoch = 0, t = 1; t <= run->steps; epoch++) {
        Stream noise = stream(run->seed, "noise", epoch);
        permutation(stream(run->seed, "order", epoch), order, TRAIN_IMAGES);
        for (int first = 0; first < TRAIN_IMAGES; first += ROWS, t++) {
            if (t > run->steps) return;
            fill(&batch, train, order + first, ROWS, &noise);
            trace_folder = t == run->steps ? run->trace : NULL;
            step(model, &batch, adam_size(t));
            trace_folder = NULL;
        }
        fprintf(stderr, "epoch %lu: ELBO %.17g\n", epoch + 1, test_elbo(model, test, run->seed));
    }
}

static void train_from_input(Model *model) {
    static Batch batch = {.rows = ROWS};
    for (unsigned long t = 1; ungetc(getchar(), stdin) != EOF || ferror(stdin); t++) {
        read_floats(batch.x, ROWS * PIXELS);
        read_floats(batch.s, ROWS * DIGITS);
        read_floats(batch.noise, ROWS * LATENT);
        step(model, &batch, adam_size(t));
    }
}

static double weight(const char *text) {
    char *end;
    double x = strtod(text, &end);
    if (end == text || *end || !(x >= 0 && x <= FLT_MAX)) fail("not a number from 0 up:", text);
    return x;
}

static uint64_t whole(const char *text, uint64_t most) {
    char *end;
    uint64_t n = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end) fail("not a whole number:", text);
    if (n > most) fail("too large:", text);
    return n;
}

static Run parse(int count, char **words) {
    Run run = {count > 1 ? words[1] : NULL, "full", NULL, count > 1 ? 0 : 20, 1, 0, 100 * EPOCH};
    if (run.folder && *run.folder == '-') fail("name MNIST's folder first, before", run.folder);
    for (int i = 2; i < count; i += 2) {
        const char *flag = words[i], *value = words[i + 1];
        if (!value) fail("a value must follow", flag);
        else if (!strcmp(flag, "--cond")) run.cond = value;
        else if (!strcmp(flag, "--lambda")) run.lambda = weight(value);
        else if (!strcmp(flag, "--gamma")) run.gamma = weight(value);
        else if (!strcmp(flag, "--seed")) run.seed = whole(value, INT64_MAX);
        else if (!strcmp(flag, "--epochs")) run.steps = whole(value, 1000000) * EPOCH;
        else if (!strcmp(flag, "--steps")) run.steps = whole(value, 1000000 * EPOCH);
        else if (!strcmp(flag, "--trace")) run.trace = value;
        else fail("there is no flag", flag);
    }
    return run;
}

int main(int count, char **words) {
    static Model model;
    const Run run = parse(count, words);
    const int full = !strcmp(run.cond, "full"), basic = !strcmp(run.cond, "basic");
    if (!full && !basic && strcmp(run.cond, "partial"))
        fail("--cond must be full, partial or basic, not", run.cond);
    if (run.folder) read_ziggurat(run.folder);
    model.lambda = F(run.lambda);
    model.gamma = F(run.gamma);
    model.adversary = new_network(&run, "adversary", LATENT, DIGITS);
    model.decoder = new_network(&run, "decoder", LATENT + (basic ? 0 : DIGITS), PIXELS);
    model.encoder = new_network(&run, "encoder", PIXELS + (full ? DIGITS : 0), 2 * LATENT);
    if (run.folder) train_from_seed(&model, &run);
    else train_from_input(&model);
    write_network(&model.adversary);
    write_network(&model.decoder);
    write_network(&model.encoder);
    return 0;
}
