/* A device's counters, which any thread may add to. */
#ifndef SMI_BASE_COUNTERS_H
#define SMI_BASE_COUNTERS_H

#include <stdatomic.h>
#include <stdint.h>

#define SMI_COUNTERS(X)                                                                            \
    X(GRAPHS_HASHED, "graphs_hashed")                                                              \
    X(COMPILES, "compiles")                                                                        \
    X(CACHE_HITS, "cache_hits")                                                                    \
    X(CACHE_EVICTIONS, "cache_evictions")                                                          \
    X(VALUES_SPECULATED, "values_speculated")                                                      \
    X(SPECULATIONS_USED, "speculations_used")                                                      \
    X(NODES_RECOMPUTED, "nodes_recomputed")                                                        \
    X(REPLAYS, "replays")                                                                          \
    X(EXECUTIONS, "executions")                                                                    \
    X(KERNELS_RUN, "kernels_run")                                                                  \
    X(NATIVE_KERNELS_RUN, "native_kernels_run")                                                    \
    X(MATMULS_RUN, "matmuls_run")                                                                  \
    X(COMMANDS_REBOUND, "commands_rebound")                                                        \
    X(BINDINGS_WRITTEN, "bindings_written")                                                        \
    X(SEGMENTS_RECORDED, "segments_recorded")                                                      \
    X(BUFFERS_DONATED, "buffers_donated")                                                          \
    X(BUFFERS_ALLOCATED, "buffers_allocated")                                                      \
    X(BYTES_COPIED, "bytes_copied")                                                                \
    X(BYTES_IN_USE, "bytes_in_use")                                                                \
    X(BYTES_PEAK, "bytes_peak")                                                                    \
    X(BYTES_POOLED, "bytes_pooled")                                                                \
    X(BYTES_FOR_COMPILING, "bytes_for_compiling")                                                  \
    X(BYTES_IN_PROGRAMS, "bytes_in_programs")                                                      \
    X(BYTES_IN_NODES, "bytes_in_nodes")                                                            \
    X(AUTOMATIC_CUTS, "automatic_cuts")

typedef enum {
#define X(id, name) SMI_COUNTER_##id,
    SMI_COUNTERS(X)
#undef X
        SMI_COUNTER_COUNT
} smi_counter;

typedef struct {
    _Atomic int64_t values[SMI_COUNTER_COUNT];
} smi_counters;

/* Returns the new value. */
static inline int64_t smi_counter_add(smi_counters *counters, smi_counter counter, int64_t amount) {
    return atomic_fetch_add_explicit(&counters->values[counter], amount, memory_order_relaxed) +
           amount;
}

static inline int64_t smi_counter_get(smi_counters *counters, smi_counter counter) {
    return atomic_load_explicit(&counters->values[counter], memory_order_relaxed);
}

/* SMI_COUNTER_COUNT for an unknown name. */
smi_counter smi_counter_find(const char *name);

#endif
