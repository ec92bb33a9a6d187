/* Gives portable.c's result for each line of vectors.txt on standard input. Needs its folder. */
#define main train
#include "portable.c"
#undef main

static void show(const float *x, int count) {
    for (int j = 0; j < count; j++) printf(" %" PRIx32, bits(x[j]));
}

static void answer(const char *name, char **words, int count) {
    static uint32_t order[TRAIN_IMAGES];
    uint64_t u[16] = {0};
    float x[16] = {0}, y[16], a[8], b[8];
    for (int j = 0; j < count; j++) x[j] = from_bits(u[j] = strtoull(words[j], NULL, 16));
    for (int j = 0; j < 8; j++) a[j] = x[2 * j], b[j] = x[2 * j + 1];
    Stream g = stream(u[0], count > 1 ? words[1] : "", u[2]);
#define IS(text) (!strcmp(name, text))
    if IS("sum") *y = sum(x, count, 1), show(y, 1);
    if IS("dot") multiply(y, a, b, 1, count / 2, 1), show(y, 1);
    if IS("exp") *y = exp32(*x), show(y, 1);
    if IS("tanh") *y = tanh32(*x), show(y, 1);
    if IS("log") *y = log32(*x), show(y, 1);
    if IS("softmax") softmax(y, x, count), show(y, count);
    if IS("size") *y = adam_size(*u), show(y, 1);
    if IS("adam") adam(&(Layer){"", 0, 1, x + 2, x + 3, x + 4}, x + 1, *x), show(x + 2, 3);
    if IS("power") {
        union { uint64_t bits; double value; } p = {*u};
        p.value = power(p.value, u[1]);
        printf("%" PRIx64, p.bits);
    }
    if IS("crc32") printf("%" PRIx32, crc32(*words));
    if IS("stream") {
        printf("%" PRIx64 " %" PRIx64, g.state.high, g.state.low);
        printf(" %" PRIx64 " %" PRIx64, g.increment.high, g.increment.low);
    }
    if IS("next64")
        for (int j = 0; j < 3; j++) printf(" %" PRIx64, next64(&g));
    if IS("normal") {
        for (uint64_t n = 0; n <= u[3]; n++) *y = (float)normal(&g);
        show(y, 1);
    }
    if IS("permutation") {
        permutation(g, order, u[3]);
        for (int j = 0; j < 10; j++) printf(" %" PRIx32, order[j]);
    }
    puts("");
}

int main(int count, char **arguments) {
    char line[256], *words[17];
    read_ziggurat(arguments[count - 1]);
    while (fgets(line, sizeof line, stdin)) {
        int n = 0;
        for (char *word = strtok(line, " \n"); word; word = strtok(NULL, " \n")) words[n++] = word;
        answer(*words, words + 1, n - 1);
    }
    return 0;
}
