/* Array ops. Names, broadcasting and type promotion follow the Python array API standard (2025.12),
 * and where that is silent PyTorch for promotion and NumPy for the rest.
 *
 * Every op only records work: it returns a temporary, or an error tensor, and never blocks. An op
 * with several results returns a status, and on failure writes an error tensor to each. Operands
 * must be on one device. A negative axis counts from the end.
 *
 * Shapes, axes and static slices are part of the graph. Any other number, such as a fill value, is
 * an input of it, so changing one compiles nothing; for an integer dtype it must be whole and in
 * range. An op on f16 or bf16 works in f32 and rounds once.
 */
#ifndef STEPMARK_OPS_H
#define STEPMARK_OPS_H

#include <stepmark/ops/creation.h>
#include <stepmark/ops/elementwise.h>
#include <stepmark/ops/indexing.h>
#include <stepmark/ops/manipulation.h>
#include <stepmark/ops/reduction.h>

#endif
