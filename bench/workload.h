/* The workloads, each as peers/workloads.py defines it, through the public API only. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "data.h"

enum { MOST_TENSORS = 512, MOST_BATCHES = 20, MOST_DEPTH_SCALE = 10 };

#define LEARNING_RATE 1e-3

/* What a workload keeps from step to step. All its tensors are live. */
typedef struct {
    sm_device *device;
    int64_t batch_scale,
        depth_scale; /* 1, or how many times the rows and the layers it is to have */
    size_t count;
    sm_tensor tensors[MOST_TENSORS]; /* the parameters, or a kernel's operands */
    sm_optimizer *optimizer;
    void (*exchange)(size_t count, sm_tensor *gradients); /* with other ranks, or NULL */
    int64_t batch_count;
    sm_tensor inputs[MOST_BATCHES], labels[MOST_BATCHES];
} workload_state;

typedef struct {
    const char *name;
    int64_t steps;
    bool has_loss;
    /* Runs before the clock starts. */
    void (*prepare)(workload_state *state, data_source *source);
    /* Traces one step, and returns the temporary that it computes, or SM_NO_TENSOR if it only
     * updates its state. */
    sm_tensor (*trace)(workload_state *state, int64_t step);
    bool replays; /* the first step is captured, and the others replay it */
    bool deepens; /* it heeds `depth_scale` */
} workload;

extern const workload workload_trace, workload_trace_replay, workload_adamw, workload_norm,
    workload_matmul, workload_matmul_large;
extern const workload workload_mlp, workload_cnn, workload_gpt, workload_churn;
extern const workload workload_primes, workload_decode, workload_thin, workload_transposed;

/* Keeps a tensor as the next of `tensors`. */
void workload_keep(workload_state *state, sm_tensor tensor);

/* Keeps one of standard normal numbers. */
void workload_add_operand(workload_state *state, data_source *source, const char *name,
                          sm_dims shape);

/* Makes the AdamW of all workloads, over the first `count` of `tensors`. */
void workload_create_optimizer(workload_state *state, size_t count);

#endif
