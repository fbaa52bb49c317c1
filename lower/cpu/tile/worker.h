/* One thread's state while it runs a tile program, and the calls that run a section's steps. */
#ifndef SMI_LOWER_CPU_TILE_WORKER_H
#define SMI_LOWER_CPU_TILE_WORKER_H

#include "lower/cpu/tile/prefetch.h"

typedef struct {
    const smi_tile_program *program;
    const smi_cpu_frame *frame;
    char *scratch;
    char **places;
    smi_range rows; /* the current band */
    smi_tile tile;
    int64_t tile_number; /* within the band, which says where kept values lie */
    smi_prefetcher prefetcher;
    /* An epilogue's block. */
    const smi_walk *product_walk;
    char *products;
} smi_worker;

/* Sets up the places in a thread's scratch, and computes the uniform values. */
smi_worker smi_worker_start(const smi_tile_program *program, const smi_cpu_frame *frame,
                            char *scratch);

/* Runs a section of row values, or of their stores, for the current band. */
void smi_worker_run_rows(smi_worker *worker, uint32_t section);

/* Runs a stage's pass over some of the band's positions, at most `span` of them at a time. */
void smi_worker_run_pass(smi_worker *worker, uint32_t stage, smi_range positions, int64_t span);

/* Fills `count` elements with one whose bits are given. */
void smi_worker_fill(const smi_worker *worker, char *to, uint64_t bits, int64_t size,
                     int64_t count);

#endif
