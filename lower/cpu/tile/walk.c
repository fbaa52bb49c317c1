/* Cuts a tile into patches over which an access has just two strides, and moves each. */
#include "lower/cpu/tile/walk.h"

#include "base/compiler.h"

static void make_path(smi_path *path, const smi_loop *loop, const smi_access *access,
                      const smi_axis_list *list) {
    path->count = 0;
    for (int at = list ? list->count - 1 : -1; at >= 0; at--) {
        int64_t extent = loop->extents[list->axes[at]], stride = access->strides[list->axes[at]];
        int last = path->count - 1;
        if (last >= 0 && stride == path->digits[last].stride * path->digits[last].extent) {
            path->digits[last].extent *= extent;
        } else {
            path->digits[path->count].extent = extent;
            path->digits[path->count++].stride = stride;
        }
    }
    if (path->count == 0)
        *path = (smi_path){1, {{1, 0}}};
}

void smi_walk_make(smi_walk *walk, const smi_loop *loop, const smi_access *access,
                   const smi_axis_list *major, const smi_axis_list *minor) {
    walk->offset = access->offset;
    make_path(&walk->major, loop, access, major);
    make_path(&walk->minor, loop, access, minor);
}

void smi_walk_make_matrix(smi_walk *walk, int64_t offset, int64_t stride) {
    walk->offset = offset;
    walk->major.count = walk->minor.count = 1;
    walk->major.digits[0].extent = walk->minor.digits[0].extent = INT64_MAX;
    walk->major.digits[0].stride = stride;
    walk->minor.digits[0].stride = 1;
}

/* A place on a path. */
typedef struct {
    int64_t offset;
    int64_t digits[SMI_LOOP_MAX_RANK];
} cursor;

SMI_INLINE void seek(cursor *at, const smi_path *path, int64_t number) {
    at->offset = 0;
    int digit = 0;
    for (; digit < path->count - 1; digit++) {
        at->digits[digit] = number % path->digits[digit].extent;
        number /= path->digits[digit].extent;
        at->offset += at->digits[digit] * path->digits[digit].stride;
    }
    at->digits[digit] = number;
    at->offset += number * path->digits[digit].stride;
}

/* How far the fastest digit can go before it carries. */
SMI_INLINE int64_t run_length(const cursor *at, const smi_path *path) {
    return path->digits[0].extent - at->digits[0];
}

SMI_INLINE void next_run(cursor *at, const smi_path *path) {
    for (int digit = 1; digit < path->count; digit++) {
        at->offset -= at->digits[digit - 1] * path->digits[digit - 1].stride;
        at->digits[digit - 1] = 0;
        at->offset += path->digits[digit].stride;
        if (++at->digits[digit] < path->digits[digit].extent)
            return;
    }
}

/* How many of a run's elements are the first points to reach their offsets. Where points share
 * an element, only those store. */
static int64_t count_first_visits(const cursor *at, const smi_path *path, int64_t length) {
    for (int digit = 0; digit < path->count; digit++)
        if (path->digits[digit].stride == 0 && at->digits[digit] != 0)
            return 0;
    return path->digits[0].stride == 0 ? 1 : length;
}

bool smi_walk_is_dense(const smi_walk *walk, const smi_tile *tile, int64_t *offset) {
    if ((tile->minor.count > 1 && walk->minor.digits[0].stride != 1) ||
        (tile->major.count > 1 && walk->major.digits[0].stride != tile->minor.count))
        return false;
    cursor major, minor;
    seek(&major, &walk->major, tile->major.first);
    seek(&minor, &walk->minor, tile->minor.first);
    *offset = walk->offset + major.offset + minor.offset;
    return tile->major.count <= run_length(&major, &walk->major) &&
           tile->minor.count <= run_length(&minor, &walk->minor);
}

typedef enum { LOAD, STORE, OFFSETS } purpose;

static void write_offsets(int64_t *to, int64_t first, const smi_copy_shape *shape) {
    int64_t width = shape->width, stride = shape->from_stride;
    for (int64_t line = 0; line < shape->lines; line++)
        for (int64_t at = 0, offset = first + line * shape->from_line; at < width; at++) {
            to[line * shape->to_line + at] = offset;
            offset += stride;
        }
}

SMI_INLINE void visit(purpose why, const smi_walk *walk, const smi_tile *tile,
                      smi_walk_buffer buffer, char *dense) {
    int64_t line_stride = walk->major.digits[0].stride, stride = walk->minor.digits[0].stride;
    int64_t all = tile->minor.count;
    cursor major, minor;
    seek(&major, &walk->major, tile->major.first);
    for (int64_t line = 0, lines; line < tile->major.count; line += lines) {
        lines = SMI_MIN(tile->major.count - line, run_length(&major, &walk->major));
        seek(&minor, &walk->minor, tile->minor.first);
        for (int64_t at = 0, width; at < all; at += width) {
            width = SMI_MIN(all - at, run_length(&minor, &walk->minor));
            int64_t offset = walk->offset + major.offset + minor.offset;
            char *patch = dense + (line * all + at) * buffer.size;
            smi_copy_shape inward = {lines, width, all, 1, line_stride, stride};
            if (why == OFFSETS) {
                write_offsets((int64_t *)patch, offset, &inward);
            } else if (why == LOAD) {
                buffer.copy(patch, buffer.memory + offset * buffer.size, &inward);
            } else {
                smi_copy_shape outward = {count_first_visits(&major, &walk->major, lines),
                                          count_first_visits(&minor, &walk->minor, width),
                                          line_stride,
                                          stride,
                                          all,
                                          1};
                if (outward.lines && outward.width)
                    buffer.copy(buffer.memory + offset * buffer.size, patch, &outward);
            }
            next_run(&minor, &walk->minor);
        }
        next_run(&major, &walk->major);
    }
}

void smi_walk_load(const smi_walk *walk, const smi_tile *tile, smi_walk_buffer buffer, char *to) {
    visit(LOAD, walk, tile, buffer, to);
}

void smi_walk_store(const smi_walk *walk, const smi_tile *tile, smi_walk_buffer buffer,
                    const char *from) {
    visit(STORE, walk, tile, buffer, (char *)from);
}

void smi_walk_offsets(const smi_walk *walk, const smi_tile *tile, int64_t *offsets) {
    visit(OFFSETS, walk, tile, (smi_walk_buffer){.size = sizeof *offsets}, (char *)offsets);
}
