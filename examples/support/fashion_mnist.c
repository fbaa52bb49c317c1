/* Reads IDX files through zlib, and cuts them into batches. An IDX file is a big-endian header (the
 * element type, the rank, each length) and then the elements. */
#include "fashion_mnist.h"

#include "cli.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
    IDX_UNSIGNED_BYTE = 0x08,
    MOST_IMAGES = 1000000, /* a damaged count must not ask for terabytes */
    EVALUATION_BATCH = 250,
};

/* Of the training images' pixels. */
#define PIXEL_MEAN 72.94
#define PIXEL_DEVIATION 90.02

typedef struct {
    gzFile stream;
    char path[PATH_MAX];
} idx_file;

const char *dataset_default_folder(void) {
    const char *folder = getenv("FASHION_MNIST_DIR");
    return folder && *folder ? folder : "/usr/share/datasets/fashion-mnist";
}

/* Returns whether all the bytes were there. */
static bool idx_try_read(idx_file *file, void *data, size_t bytes) {
    size_t found = gzfread(data, 1, bytes, file->stream);
    int error;
    const char *message = gzerror(file->stream, &error); /* starts with the path */
    if (error != Z_OK)
        die("cannot read %s", message);
    return found == bytes;
}

static void idx_read(idx_file *file, void *data, size_t bytes) {
    if (!idx_try_read(file, data, bytes))
        die("%s is cut short", file->path);
}

static int64_t idx_read_number(idx_file *file) {
    uint8_t bytes[4];
    idx_read(file, bytes, sizeof bytes);
    return (int64_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

static void idx_open(idx_file *file, const char *folder, const char *part, const char *kind) {
    int length = snprintf(file->path, sizeof file->path, "%s/%s-%s-ubyte.gz", folder, part, kind);
    if (length < 0 || (size_t)length >= sizeof file->path)
        die("the data folder's name is too long");
    file->stream = gzopen(file->path, "rb");
    if (file->stream)
        return;

    /* A browser may have unpacked the download, and zlib reads plain files too. */
    int cause = errno;
    file->path[(size_t)length - strlen(".gz")] = '\0';
    file->stream = gzopen(file->path, "rb");
    if (!file->stream) {
        die("cannot open %s.gz: %s\nInstall Debian's dataset-fashion-mnist, or name the folder "
            "that holds its four files with --data.",
            file->path, strerror(cause));
    }
}

/* Reads the rest of an open file, whose shape must be [count] or [count, 28, 28], and closes it. */
static uint8_t *idx_read_all(idx_file *file, int rank, int64_t *count) {
    if (idx_read_number(file) != (IDX_UNSIGNED_BYTE << 8 | rank))
        die("%s is not an IDX file of %s", file->path, rank == 1 ? "labels" : "images");
    *count = idx_read_number(file);
    if (*count > MOST_IMAGES)
        die("%s claims %" PRId64 " items, and the limit is %d", file->path, *count, MOST_IMAGES);

    size_t bytes = (size_t)*count;
    for (int axis = 1; axis < rank; axis++) {
        if (idx_read_number(file) != IMAGE_SIDE)
            die("%s holds images that are not %dx%d", file->path, IMAGE_SIDE, IMAGE_SIDE);
        bytes *= IMAGE_SIDE;
    }
    uint8_t *data = allocate(bytes, 1), extra;
    idx_read(file, data, bytes);
    /* Reading to the end also makes zlib verify the checksum. */
    if (idx_try_read(file, &extra, 1))
        die("%s is longer than its header says", file->path);
    gzclose(file->stream);
    return data;
}

dataset dataset_load(const char *folder, const char *part, int64_t least) {
    dataset data;
    idx_file file;
    idx_open(&file, folder, part, "images-idx3");
    data.pixels = idx_read_all(&file, 3, &data.count);
    if (data.count < least)
        die("%s holds %" PRId64 " images, fewer than %" PRId64, file.path, data.count, least);

    int64_t label_count;
    idx_open(&file, folder, part, "labels-idx1");
    data.labels = idx_read_all(&file, 1, &label_count);
    if (label_count != data.count)
        die("%s holds %" PRId64 " labels for %" PRId64 " images", file.path, label_count,
            data.count);

    data.order = allocate((size_t)data.count, sizeof *data.order);
    for (int64_t i = 0; i < data.count; i++) {
        if (data.labels[i] >= CLASSES)
            die("%s holds the label %d, and the last class is %d", file.path, data.labels[i],
                CLASSES - 1);
        data.order[i] = i;
    }
    return data;
}

void dataset_free(dataset *data) {
    free(data->pixels);
    free(data->labels);
    free(data->order);
}

void dataset_shuffle(dataset *data, int64_t seed) {
    unsigned short state[3] = {1, (unsigned short)seed, (unsigned short)(seed >> 16)};
    for (int64_t i = data->count - 1; i > 0; i--) {
        int64_t other = nrand48(state) % (i + 1), moved = data->order[i];
        data->order[i] = data->order[other];
        data->order[other] = moved;
    }
}

batch dataset_batch(const dataset *data, sm_device *device, int64_t first, int64_t size) {
    uint8_t *pixels = allocate((size_t)size, IMAGE_PIXELS), *labels = allocate((size_t)size, 1);
    for (int64_t i = 0; i < size; i++) {
        int64_t image = data->order[first + i];
        memcpy(pixels + i * IMAGE_PIXELS, data->pixels + image * IMAGE_PIXELS, IMAGE_PIXELS);
        labels[i] = data->labels[image];
    }
    /* The bytes go to the device as they are, and are normalized as part of the step. */
    sm_tensor bytes = sm_from_host(device, SM_U8, SM_DIMS(size, 1, IMAGE_SIDE, IMAGE_SIDE), pixels);
    sm_tensor centred = sm_subtract(bytes, sm_scalar(device, SM_F32, PIXEL_MEAN));
    batch result = {
        .images = sm_multiply(centred, sm_scalar(device, SM_F32, 1 / PIXEL_DEVIATION)),
        .labels = sm_from_host(device, SM_U8, SM_DIMS(size), labels),
    };
    free(pixels);
    free(labels);
    return result;
}

double dataset_accuracy(const dataset *data, sm_device *device, const sm_tensor *parameters,
                        sm_tensor (*logits_of)(const sm_tensor *parameters, sm_tensor images)) {
    double correct = 0;
    sm_no_grad_begin();
    for (int64_t first = 0; first < data->count; first += EVALUATION_BATCH) {
        int64_t rest = data->count - first;
        batch next =
            dataset_batch(data, device, first, rest < EVALUATION_BATCH ? rest : EVALUATION_BATCH);
        sm_tensor guesses = sm_argmax(logits_of(parameters, next.images), SM_DIMS(1), false);
        double hits;
        check(sm_item(sm_count_nonzero(sm_equal(guesses, next.labels), SM_ALL_AXES, false), &hits));
        correct += hits;
        check(sm_mark_step(device)); /* ends the batch's temporaries */
    }
    check(sm_no_grad_end());
    return 100 * correct / (double)data->count;
}
