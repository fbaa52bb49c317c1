/* Nodes: the IR while it is being traced. They are counted and point at their operands, so work
 * that nothing refers to frees itself. A pool and its nodes are guarded by one lock, its owner's.
 */
#ifndef SMI_IR_NODE_H
#define SMI_IR_NODE_H

#include "base/mix.h"
#include "ir/op.h"
#include "ir/origin.h"
#include "ir/type.h"
#include "ir/value.h"

typedef enum {
    SMI_NODE_TRACKED = 1 << 0, /* a float whose history led to a watched tensor when it was made */
    SMI_NODE_BARRIER = 1 << 1, /* no gradient flows back through it */
    SMI_NODE_LEAF = 1 << 2,    /* an alias that is, or was, a watched tensor's gradient leaf */
    SMI_NODE_USED = 1 << 3,    /* has been an operand */
    SMI_NODE_OUTPUT = 1 << 4,  /* of the graph being cut */
    SMI_NODE_SPECULATED = 1 << 5, /* kept on a guess, and not used yet */
    SMI_NODE_UNREACHED = 1 << 6,  /* a gradient's zeros for what the loss does not use */
    SMI_NODE_SEVERED = 1 << 7,    /* a summary stands for its history; see the tracer's summary.h */
} smi_node_flag;

/* A gradient leaf's attributes. */
enum {
    SMI_LEAF_OWNER,   /* the watched tensor's id */
    SMI_LEAF_WATCHED, /* the serial of the node that the tensor was used as before, or else 0 */
    SMI_LEAF_ATTRIBUTES
};

/* A placeholder is an alias that a body is traced on. The attribute is the serial of the last node
 * before that body's placeholders. No other alias has just one. */
enum { SMI_PLACEHOLDER_AFTER, SMI_PLACEHOLDER_ATTRIBUTES };

/* A traced scalar's attributes, which stay out of the flat graph. */
enum { SMI_SCALAR_BITS, SMI_SCALAR_ROLE, SMI_SCALAR_ATTRIBUTES };
typedef enum {
    SMI_ROLE_USER,
    SMI_ROLE_RANDOM_SEED,
    SMI_ROLE_DROPOUT_SEED,
    SMI_ROLE_RANDOM_COUNTER,
} smi_scalar_role;

typedef struct smi_node {
    uint32_t references;
    uint8_t op, dtype, rank, attribute_count;
    uint32_t operand_count; /* 0 once the node has let go of its history */
    uint8_t flags, size_class;
    uint8_t attachment_count; /* its last attributes point at so many attachments */
    uint32_t first_holder;    /* the tracer's weak list of live tensors, 0 if empty */
    uint32_t position;        /* in the graph of the flattening numbered `visit` */
    uint64_t visit;
    uint32_t stamp;       /* from the first early read that computed it, or 0 */
    uint32_t temporaries; /* how many of its references are temporaries' */
    uint64_t serial;  /* order of creation in its pool, from 1: operands come before their users */
    smi_value *value; /* if set, a graph takes the node as an input */
    smi_origin *origin;
    struct smi_node *next; /* in a builder's list, or a free list */
    int64_t words[];       /* lengths, attributes, and then the operands */
} smi_node;

/* The head of a counted object that a traced node owns, such as a user's gradient rule. */
typedef struct smi_attachment {
    void (*detach)(struct smi_attachment *attachment); /* as the node is freed */
} smi_attachment;

enum { SMI_NODE_SIZE_CLASSES = 16 };

typedef struct smi_node_pool {
    smi_node *free_nodes[SMI_NODE_SIZE_CLASSES];
    struct smi_node_chunk *chunks;
    char *unused; /* the rest of the newest chunk */
    size_t unused_bytes;
    size_t node_count;
    size_t bytes;          /* of the chunks */
    size_t unpooled_bytes; /* of the nodes that are too large for a chunk */
    /* For trimming: the bytes after the last trim, the last node made before the last offer to, and
     * how many offers in a row have found the pool far too large. */
    size_t trimmed_bytes;
    uint64_t offered_serial;
    uint32_t idle_offers;
    uint64_t last_serial, last_visit;
    uint64_t last_zeros_test; /* the last node whose flags depended on smi_node_is_zeros */
    /* Drops a node's hold on its value. May be NULL if no node ever has one. */
    void (*release_value)(struct smi_node_pool *pool, smi_value *value);
} smi_node_pool;

static inline smi_type smi_node_type(const smi_node *node) {
    return (smi_type){(sm_dtype)node->dtype, node->rank, node->words};
}

static inline const int64_t *smi_node_dims(const smi_node *node) {
    return node->words;
}

static inline int64_t smi_node_size(const smi_node *node) {
    return smi_type_size(smi_node_type(node));
}

static inline const int64_t *smi_node_attributes(const smi_node *node) {
    return node->words + node->rank;
}

static inline smi_node *const *smi_node_operands(const smi_node *node) {
    return (smi_node *const *)(node->words + node->rank + node->attribute_count);
}

typedef union {
    int64_t word;
    smi_attachment *pointer;
} smi_attachment_attribute;

static inline int64_t smi_attachment_word(smi_attachment *attachment) {
    return (smi_attachment_attribute){.pointer = attachment}.word;
}

static inline smi_attachment *smi_node_attachment(const smi_node *node, int index) {
    int first = node->attribute_count - node->attachment_count;
    return (smi_attachment_attribute){smi_node_attributes(node)[first + index]}.pointer;
}

/* What a tuple knows of one of its results. A result holds its tuple, so the link back is weak: it
 * is NULL while no node stands for that result. */
typedef struct {
    smi_node *node;
    sm_dtype dtype;
    int rank;
    int64_t dims[SM_MAX_RANK];
} smi_result_slot;

/* They lie after the operands, which a tuple never lets go of, since it never has a value. */
static inline smi_result_slot *smi_node_result_slots(const smi_node *tuple) {
    return (smi_result_slot *)(smi_node_operands(tuple) + tuple->operand_count);
}

static inline smi_type smi_node_result_type(const smi_node *tuple, uint32_t index) {
    const smi_result_slot *slot = &smi_node_result_slots(tuple)[index];
    return (smi_type){slot->dtype, slot->rank, slot->dims};
}

/* 0 unless the node is a tuple. */
static inline uint32_t smi_node_result_count(const smi_node *node) {
    return smi_tuple_length(smi_node_type(node));
}

/* Adds a node's op and type to a running hash, by which a stretch of work can be recognized. */
static inline uint64_t smi_node_mix(uint64_t hash, const smi_node *node) {
    hash = smi_mix(hash, (uint64_t)node->op << 8 | node->dtype);
    for (int axis = 0; axis < node->rank; axis++)
        hash = smi_mix(hash, (uint64_t)smi_node_dims(node)[axis]);
    return hash;
}

/* The node that has or will compute this one's value: itself, unless it is an alias, which never
 * has a value of its own. */
static inline smi_node *smi_node_resolve(smi_node *node) {
    while (node->op == SMI_OP_ALIAS)
        node = smi_node_operands(node)[0];
    return node;
}

static inline bool smi_node_is_placeholder(const smi_node *node) {
    return node->op == SMI_OP_ALIAS && node->attribute_count == SMI_PLACEHOLDER_ATTRIBUTES;
}

/* What a new alias that hides the history of `node` should stand on, so that aliases never pile up
 * and resolving one stays cheap. A leaf is kept, as the sole holder of the history under it,
 * and a placeholder, as the edge of its body. */
static inline smi_node *smi_node_skip_aliases(smi_node *node) {
    while (node->op == SMI_OP_ALIAS && !(node->flags & SMI_NODE_LEAF) &&
           !smi_node_is_placeholder(node))
        node = smi_node_operands(node)[0];
    return node;
}

/* Makes a node with one reference, no flags and no origin, and checks no rule. NULL, with the error
 * message set, if memory runs out. */
smi_node *smi_node_create(smi_node_pool *pool, smi_op op, smi_type type, size_t operand_count,
                          smi_node *const *operands, int attribute_count,
                          const int64_t *attributes);

/* The same for a tuple, with results of these types and as yet no nodes for them. */
smi_node *smi_node_create_tuple(smi_node_pool *pool, smi_op op, size_t result_count,
                                const smi_type *results, size_t operand_count,
                                smi_node *const *operands, int attribute_count,
                                const int64_t *attributes);

static inline smi_node *smi_node_retain(smi_node *node) {
    node->references++;
    return node;
}

/* Frees a node with no references left, and whatever only it held, without recursion. */
void smi_node_destroy(smi_node_pool *pool, smi_node *node);

static inline void smi_node_release(smi_node_pool *pool, smi_node *node) {
    if (--node->references == 0)
        smi_node_destroy(pool, node);
}

/* Lets go of the operands of a node that has a value. */
void smi_node_drop_history(smi_node_pool *pool, smi_node *node);

/* Leaves an alias only the operand that is its value, and so without its rule. */
void smi_node_drop_rule(smi_node_pool *pool, smi_node *alias);

/* Takes time in proportion to the pool's size. */
void smi_node_pool_free_empty_chunks(smi_node_pool *pool);

/* An offer to free empty chunks, to be made between steps. It is taken, and true returned, once the
 * pool has been far larger than several steps in a row needed. */
bool smi_node_pool_trim(smi_node_pool *pool);

/* Frees the pool's memory, once all of its nodes are gone. */
void smi_node_pool_free(smi_node_pool *pool);

#endif
