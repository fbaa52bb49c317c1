/* Measures what two cores can do at best: multiply-adds in registers, and a stream through memory.
 * It is built for the processor that builds it. */
#include "support/cli.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

enum {
    THREADS = 2,
    TRIALS = 20,
    /* Independent sums: enough to fill the pipelines, and few enough for the registers. */
    CHAINS = VECTOR_BYTES == 16 ? 14 : 12,
    ROUNDS = 4 << 20,
    /* As in AdamW, four arrays are read and three of them written. They outgrow any cache. */
    ARRAYS = 4,
    STREAM_FLOATS = 8 << 20,
};

static volatile float opaque = 0.5F;

static void *multiply_and_add(void *arrays) {
    vector factor = opaque - (vector){0}, sums[CHAINS];
    for (int chain = 0; chain < CHAINS; chain++)
        sums[chain] = factor * (float)chain;
    for (int round = 0; round < ROUNDS; round++) {
        for (int chain = 0; chain < CHAINS; chain++)
            sums[chain] = sums[chain] * factor + factor;
    }
    float *results = arrays;
    for (int chain = 0; chain < CHAINS; chain++)
        results[chain] = sums[chain][0] + sums[chain][1];
    return NULL;
}

static void *stream(void *arrays) {
    /* The gaps keep the arrays out of each other's cache sets. */
    const size_t stride = STREAM_FLOATS + 272;
    float *first = arrays;
    for (size_t at = 0; at < STREAM_FLOATS; at++) {
        for (size_t array = 1; array < ARRAYS; array++)
            first[array * stride + at] += first[at];
    }
    return NULL;
}

static double least_seconds(void *(*work)(void *), float *const arrays[THREADS]) {
    double least = INFINITY;
    for (int trial = 0; trial < TRIALS; trial++) {
        pthread_t threads[THREADS];
        double start = now();
        for (int thread = 0; thread < THREADS; thread++) {
            if (pthread_create(&threads[thread], NULL, work, arrays[thread]) != 0)
                die("cannot start a thread");
        }
        for (int thread = 0; thread < THREADS; thread++)
            pthread_join(threads[thread], NULL);
        least = fmin(least, now() - start);
    }
    return least;
}

int main(int argc, char **argv) {
    cli_parse(argc, argv, "Prints the peak f32 arithmetic and bandwidth of two threads as JSON.",
              NULL, 0);
    float *arrays[THREADS];
    for (int thread = 0; thread < THREADS; thread++) {
        size_t count = (size_t)(ARRAYS + 1) * STREAM_FLOATS;
        arrays[thread] = allocate(count, sizeof(float));
        for (size_t at = 0; at < count; at++)
            arrays[thread][at] = opaque;
    }
    double flops = 2.0 * THREADS * ROUNDS * CHAINS * sizeof(vector) / sizeof(float);
    double bytes = (2.0 * ARRAYS - 1) * THREADS * STREAM_FLOATS * sizeof(float);
    printf("{\"flops\": %.4g, ", flops / least_seconds(multiply_and_add, arrays));
    printf("\"bytes\": %.4g}\n", bytes / least_seconds(stream, arrays));
    for (int thread = 0; thread < THREADS; thread++)
        free(arrays[thread]);
    return 0;
}
