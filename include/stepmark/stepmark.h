/* Stepmark: a lazy tensor IR and graph-capture library. This header includes the whole API but for
 * what extends the library: <stepmark/backend.h>, <stepmark/tracer.h> and <stepmark/custom.h>.
 *
 * Rules that hold for every function, unless its comment says otherwise:
 *
 * - It may be called from any thread, and it does not block.
 * - It borrows its arguments for the length of the call.
 * - A tensor that it returns is a temporary; see tensor.h.
 * - It fails by returning a status other than SM_OK, or an error tensor, and then has changed
 *   nothing; see core.h.
 *
 * The end of a name says how a thing's life ends: `_close` undoes an open, `_release` undoes one
 * hold on what is counted, `_destroy` ends what has one owner, and `_end` undoes a `_begin`.
 *
 * A later release only adds: functions, enumerators, and fields at the end of those structs that
 * start with `size`. Whoever makes such a struct sets that field to its sizeof. No other struct
 * ever changes.
 */
#ifndef STEPMARK_STEPMARK_H
#define STEPMARK_STEPMARK_H

#include <stepmark/capture.h>
#include <stepmark/core.h>
#include <stepmark/device.h>
#include <stepmark/export.h>
#include <stepmark/files.h>
#include <stepmark/gradient.h>
#include <stepmark/graph.h>
#include <stepmark/native.h>
#include <stepmark/nested.h>
#include <stepmark/nn.h>
#include <stepmark/node.h>
#include <stepmark/ops.h>
#include <stepmark/optimizer.h>
#include <stepmark/profile.h>
#include <stepmark/random.h>
#include <stepmark/tensor.h>

#endif
