/* Every limit that a user can meet. A test checks that docs/limits.md lists the same. */
#ifndef SMI_BASE_LIMITS_H
#define SMI_BASE_LIMITS_H

#include <stdint.h>

/* Elements in a tensor. Far past any memory, and small enough that no byte offset overflows. */
#define SMI_MAX_ELEMENTS (INT64_C(1) << 48)

/* Of one tensor, not yet released. */
#define SMI_MAX_KEEPS 4294967295U

enum {
    SMI_MAX_DEVICES = 128,            /* contexts open at once */
    SMI_MAX_HANDLES = 1 << 26,        /* tensor and node handles on one device */
    SMI_MAX_GRAPH_NODES = 1 << 26,    /* nodes in one graph; positions then fit in 32 bits */
    SMI_MAX_THREADS = 256,            /* in the CPU thread pool */
    SMI_MAX_WAITING_CUTS = 64,        /* marked steps not yet synced */
    SMI_MAX_QUEUED_RUNS = 4,          /* how far tracing may get ahead of running */
    SMI_MAX_EXIT_WAIT_SECONDS = 5,    /* for the runs of a device with memory of its own */
    SMI_MAX_CACHED_PROGRAMS = 256,    /* per device, unless STEPMARK_PROGRAM_CACHE says otherwise */
    SMI_PROGRAM_CACHE_MEBIBYTES = 32, /* or half the peak of tensor data, if that is more */
    SMI_MAX_FORK_WAIT_SECONDS = 10,   /* for the runs and the compiles that are in progress */
    SMI_REMEMBERED_STEPS = 1024,      /* steps whose synced hashes are held */
    SMI_REMEMBERED_HASHES = 1024,     /* of one step, which may be all of an unmarked program */
    SMI_MAX_MESSAGE_BYTES = 1024,     /* in an error message, with its terminator */
    SMI_REMEMBERED_ERRORS = 128,      /* error tensors whose messages are held */
    SMI_MAX_DIFFERENCE_ORDER = 1024,  /* of sm_diff, which traces three nodes for each */
    SMI_MAX_CONVOLUTION_SETTING = 1 << 14, /* a stride, dilation or padding */
    SMI_MAX_IDLE_PIPELINE_MEBIBYTES = 128, /* of a Vulkan device, kept for programs yet to come */
    SMI_MAX_VULKAN_WAIT_SECONDS = 600,     /* for one run, unless STEPMARK_VULKAN_TIMEOUT is set */
};

/* Nested graphs. */
enum {
    SMI_MAX_NESTING = 16, /* bodies within bodies */
    /* The nodes and operands that inlining may add to a graph. A few lines of text, with bodies
     * that each call the one before twice, could otherwise ask for any amount. */
    SMI_MAX_INLINED_SIZE = 1 << 24,
};

/* Extensions. */
enum {
    SMI_MAX_BACKENDS = 64,
    SMI_MAX_CUSTOM_OPS = 1024,
    SMI_MAX_NAME_BYTES = 64, /* of a back end, a custom op or a step, with the terminator */
};

/* Profiles. */
enum {
    SMI_PROFILE_MEBIBYTES = 64, /* some 600,000 events, which Perfetto still opens in seconds */
    SMI_MAX_VALUE_PREFIX_BYTES = 256, /* that chooses a profile's values, with the terminator */
};

/* The disk cache and native kernels. */
enum {
    SMI_DISK_CACHE_MEBIBYTES = 256, /* unless STEPMARK_CACHE_MIB says otherwise */
    SMI_COMPILER_SECONDS = 60,      /* for a batch, unless STEPMARK_CC_SECONDS says otherwise */
    SMI_MAX_NATIVE_MEBIBYTES = 32,  /* of loaded code in a process */
};

/* A loop that never marks. */
enum {
    /* Past this many nodes, or this much data, pending work is cut if that would free half of it.
     */
    SMI_AUTOMATIC_CUT_NODES = 1 << 17,
    SMI_AUTOMATIC_CUT_MEBIBYTES = 32,
    /* Nodes traced and still held since the last mark, unless STEPMARK_MAX_UNMARKED_NODES says
     * otherwise. They take about 1 GiB, and are far more than any real step has. */
    SMI_MAX_UNMARKED_NODES = 1 << 23,
    /* Data taken on since the mark that no live tensor accounts for: 1 / this of the memory. */
    SMI_UNMARKED_MEMORY_DIVISOR = 4,
    /* That limit is for loops. One large step is told from them by having fewer nodes than the
     * first of these, and fewer copies from the host, and fewer early reads, than the second. */
    SMI_MANY_UNMARKED_NODES = 1 << 17,
    SMI_MANY_UNMARKED_TRANSFERS = 16,
};

/* Weight files. */
enum {
    SMI_MAX_NPY_HEADER_BYTES = 1 << 16,
    SMI_MAX_SAFETENSORS_HEADER_BYTES = 100000000, /* as in the format's own library */
    SMI_MAX_SAFETENSORS_HEADER_VALUES = 1 << 21,  /* JSON values: 7 and the rank for each tensor */
    SMI_MAX_SAFETENSORS_HEADER_DEPTH = 16, /* the format needs 3, and other writers add fields */
};

#endif
