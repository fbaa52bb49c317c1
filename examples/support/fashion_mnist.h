/* Fashion-MNIST: 28x28 grey images of clothes in ten classes, read from its IDX files. */
#ifndef EXAMPLES_FASHION_MNIST_H
#define EXAMPLES_FASHION_MNIST_H

#include <stepmark/stepmark.h>

enum { IMAGE_SIDE = 28, IMAGE_PIXELS = IMAGE_SIDE * IMAGE_SIDE, CLASSES = 10 };

typedef struct {
    int64_t count;
    uint8_t *pixels; /* [count, 28, 28] */
    uint8_t *labels; /* [count] */
    int64_t *order;  /* [count], the order in which batches take the images */
} dataset;

typedef struct {
    sm_tensor images; /* f32 [size, 1, 28, 28], with mean 0 and variance 1 over the data set */
    sm_tensor labels; /* u8 [size] */
} batch;

/* $FASHION_MNIST_DIR, or else where Debian's dataset-fashion-mnist puts the files. */
const char *dataset_default_folder(void);

/* Reads the part "train" or "t10k", gzipped or not. Dies if a file is missing or damaged, or holds
 * fewer than `least` images. */
dataset dataset_load(const char *folder, const char *part, int64_t least);
void dataset_free(dataset *data);

/* Puts the images in another order, which depends only on the last one and on `seed`. */
void dataset_shuffle(dataset *data, int64_t seed);

/* The `size` images from place `first` of the order, as temporaries. */
batch dataset_batch(const dataset *data, sm_device *device, int64_t first, int64_t size);

/* The percentage of the images whose label gets the greatest of the logits [size, 10]. */
double dataset_accuracy(const dataset *data, sm_device *device, const sm_tensor *parameters,
                        sm_tensor (*logits_of)(const sm_tensor *parameters, sm_tensor images));

#endif
