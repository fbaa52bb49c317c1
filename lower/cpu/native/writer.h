/* The state of writing one kernel, shared by form.c, which studies the loop, value.c and memory.c,
 * which write single instructions, and source.c, which writes the loops around them.
 *
 * Vectors run along one axis: the last of the positions or, in the form called across, the last of
 * the rows. A body handles several vectors at once, and so has that many copies of each value that
 * changes along this axis. In the text, x3 is the coordinate on axis 3, v7_1 is copy 1 of the value
 * of instruction 7, and p7 is where that instruction's access starts.
 */
#ifndef SMI_LOWER_CPU_NATIVE_WRITER_H
#define SMI_LOWER_CPU_NATIVE_WRITER_H

#include "lower/cpu/tile/program.h"

typedef enum { SMI_NATIVE_UNIFORM, SMI_NATIVE_ROW, SMI_NATIVE_POINT } smi_native_level;

/* The C type of a lane. */
typedef enum {
    SMI_LANE_FLOAT,
    SMI_LANE_INT,
    SMI_LANE_UNSIGNED,
    SMI_LANE_LONG,
    SMI_LANE_ULONG,
} smi_lane;

typedef struct {
    smi_native_level level;
    uint32_t stage;
    smi_axes varies;
    smi_lane lane;
    bool scalar;         /* an integer that is held once, and not in every lane */
    bool bounded;        /* a 64-bit integer that is known to fit in 32 bits, */
    int64_t least, most; /* and between these */
    bool needed;         /* by the current sweep */
    bool in_pass;        /* needed by the current pass */
    uint32_t first_pass; /* that computes it */
    int kept;            /* 1 + its line in scratch, if later passes read it from there */
    uint32_t reduction;  /* its place among the tile program's */
} smi_native_facts;

typedef struct {
    const smi_loop *loop;
    const smi_tile_program *program;
    smi_native_facts *facts;
    int lanes, axis;
    bool across, staged, epilogue, fused_multiply_add;
    /* Of the current body. */
    int copies;
    bool partial;  /* only the first `count` lanes are wanted */
    bool outlines; /* math functions are called, and not inlined */
    smi_text text;
    SMI_VECTOR(int64_t) numbers;
    int64_t weight;
    bool calls_libm;
} smi_native_writer;

/* A short piece of text, which can be passed by value. */
typedef struct {
    char text[96];
} smi_phrase;

SMI_PRINTF(1, 2) smi_phrase smi_phrase_of(const char *format, ...);

#define smi_native_print(writer, ...) smi_text_format(&(writer)->text, __VA_ARGS__)

/* form.c: fills in the facts and the form, or says that the tile executor should keep the loop. */
bool smi_native_analyze(smi_native_writer *writer);

/* form.c: marks what a pass computes, and returns the cost of that for one vector. */
int64_t smi_native_mark_pass(smi_native_writer *writer, uint32_t pass);

static inline bool smi_native_has_copies(const smi_native_writer *writer, uint32_t index) {
    return smi_axes_has(writer->facts[index].varies, writer->axis);
}

static inline bool smi_native_is_kept_before(const smi_native_facts *known, uint32_t pass) {
    return known->kept && known->first_pass < pass;
}

/* value.c */
bool smi_native_can_compute(const smi_native_writer *writer, uint32_t index);
const char *smi_native_type(smi_lane lane, bool scalar);
smi_phrase smi_native_name(const smi_native_writer *writer, uint32_t index, int copy);
smi_phrase smi_native_literal(smi_lane lane, bool scalar, sm_dtype dtype, uint64_t bits);
/* A value as another type. A vector never becomes a scalar, nor a float an integer. */
smi_phrase smi_native_operand(const smi_native_writer *writer, uint32_t index, int copy,
                              smi_lane lane, bool scalar);
/* Starts the statement that defines a value, and ends it within the range of its dtype. */
void smi_native_begin_value(smi_native_writer *writer, uint32_t index, int copy);
void smi_native_end_value(smi_native_writer *writer, uint32_t index, int copy);
void smi_native_write_compute(smi_native_writer *writer, uint32_t index, int copy);
/* The expression that folds two vectors for a reduction. */
void smi_native_write_combine(smi_native_writer *writer, uint32_t index, const char *a,
                              const char *b);

/* memory.c */
smi_phrase smi_native_number(smi_native_writer *writer, int64_t value);
/* Declares what an instruction's access needs, ahead of all loops. */
void smi_native_write_start(smi_native_writer *writer, uint32_t index);
void smi_native_write_scalar(smi_native_writer *writer, uint32_t index);
void smi_native_write_index(smi_native_writer *writer, uint32_t index, int copy);
void smi_native_write_load(smi_native_writer *writer, uint32_t index, int copy);
void smi_native_write_gather(smi_native_writer *writer, uint32_t index, int copy);
void smi_native_write_store(smi_native_writer *writer, uint32_t index, int copy);
/* Asks for what the next row will read or write at this place. */
void smi_native_write_prefetch(smi_native_writer *writer, uint32_t index);

#endif
