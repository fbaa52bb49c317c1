/* The life of nodes. Most are carved from chunks and recycled through a free list per size, since
 * a steady step makes and frees the same nodes again and again. */
#include "ir/node.h"

#include "base/compiler.h"
#include "base/memory.h"

#include <stdlib.h>

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SMI_ADDRESS_SANITIZER
#endif
#endif

enum {
    CLASS_BYTES = 16,
    CHUNK_BYTES = 32 << 10,
#if defined(__SANITIZE_ADDRESS__) || defined(SMI_ADDRESS_SANITIZER)
    POOLED_CLASSES = 1, /* none in effect, so that the sanitizer sees each node's own life */
#else
    POOLED_CLASSES = SMI_NODE_SIZE_CLASSES,
#endif
    UNPOOLED = 0, /* the size class of a node with an allocation of its own */
    /* A pool is far too large with this many bytes for each node, four times what most take. */
    IDLE_BYTES_PER_NODE = 512,
    LEAST_TRIMMED_BYTES = 4 << 20,
    IDLE_OFFERS = 8,
};

struct smi_node_chunk {
    struct smi_node_chunk *next;
    uint32_t carved, free; /* counts of nodes; the second is working state of a trim */
};

static SMI_COLD bool add_chunk(smi_node_pool *pool) {
    struct smi_node_chunk *chunk = smi_allocate(CHUNK_BYTES, 1);
    if (!chunk)
        return false;
    *chunk = (struct smi_node_chunk){.next = pool->chunks};
    pool->chunks = chunk;
    pool->bytes += CHUNK_BYTES;
    pool->unused = (char *)(chunk + 1);
    pool->unused_bytes = CHUNK_BYTES - sizeof *chunk;
    return true;
}

/* A node can lose its operands, so the size of an unpooled one is kept in a word before it. */
static smi_node *allocate_unpooled(smi_node_pool *pool, size_t bytes) {
    uint64_t *size = smi_allocate(sizeof *size + bytes, 1);
    if (!size)
        return NULL;
    *size = sizeof *size + bytes;
    pool->unpooled_bytes += *size;
    return (smi_node *)(size + 1);
}

static void free_unpooled(smi_node_pool *pool, smi_node *node) {
    uint64_t *size = (uint64_t *)node - 1;
    pool->unpooled_bytes -= *size;
    smi_free(size);
}

static smi_node *allocate_node(smi_node_pool *pool, size_t size_class, size_t bytes) {
    if (size_class == UNPOOLED)
        return allocate_unpooled(pool, bytes);
    smi_node *node = pool->free_nodes[size_class];
    if (node) {
        pool->free_nodes[size_class] = node->next;
        return node;
    }
    bytes = size_class * CLASS_BYTES;
    if (pool->unused_bytes < bytes && !add_chunk(pool))
        return NULL;
    node = (smi_node *)pool->unused;
    pool->chunks->carved++;
    pool->unused += bytes;
    pool->unused_bytes -= bytes;
    return node;
}

static inline smi_node *create(smi_node_pool *pool, smi_op op, smi_type type, size_t operand_count,
                               smi_node *const *operands, int attribute_count,
                               const int64_t *attributes, size_t trailing_bytes) {
    size_t word_count = (size_t)type.rank + (size_t)attribute_count;
    size_t bytes =
        sizeof(smi_node) + (word_count + operand_count) * sizeof(int64_t) + trailing_bytes;
    size_t size_class = (bytes + CLASS_BYTES - 1) / CLASS_BYTES;
    if (size_class >= POOLED_CLASSES)
        size_class = UNPOOLED;
    smi_node *node = allocate_node(pool, size_class, bytes);
    if (!node)
        return NULL;
    *node = (smi_node){.references = 1,
                       .op = (uint8_t)op,
                       .dtype = (uint8_t)type.dtype,
                       .rank = (uint8_t)type.rank,
                       .attribute_count = (uint8_t)attribute_count,
                       .operand_count = (uint32_t)operand_count,
                       .size_class = (uint8_t)size_class,
                       .serial = ++pool->last_serial};
    smi_copy_words(node->words, type.dims, type.rank);
    smi_copy_words(node->words + type.rank, attributes, attribute_count);
    smi_node **own_operands = (smi_node **)(node->words + word_count);
    for (size_t i = 0; i < operand_count; i++) {
        own_operands[i] = smi_node_retain(operands[i]);
        operands[i]->flags |= SMI_NODE_USED;
    }
    pool->node_count++;
    return node;
}

smi_node *smi_node_create(smi_node_pool *pool, smi_op op, smi_type type, size_t operand_count,
                          smi_node *const *operands, int attribute_count,
                          const int64_t *attributes) {
    return create(pool, op, type, operand_count, operands, attribute_count, attributes, 0);
}

smi_node *smi_node_create_tuple(smi_node_pool *pool, smi_op op, size_t result_count,
                                const smi_type *results, size_t operand_count,
                                smi_node *const *operands, int attribute_count,
                                const int64_t *attributes) {
    smi_node *tuple =
        create(pool, op, smi_tuple_type(&(int64_t){(int64_t)result_count}), operand_count, operands,
               attribute_count, attributes, result_count * sizeof(smi_result_slot));
    for (size_t i = 0; tuple && i < result_count; i++) {
        smi_result_slot *slot = &smi_node_result_slots(tuple)[i];
        *slot = (smi_result_slot){.dtype = results[i].dtype, .rank = results[i].rank};
        smi_copy_words(slot->dims, results[i].dims, results[i].rank);
    }
    return tuple;
}

/* Ends the weak link to a node that is about to let go of its operands, if it is a result. One
 * that has been computed may hold something else in its tuple's place. */
static void leave_tuple(const smi_node *node) {
    if (node->op == SMI_OP_RESULT && node->operand_count > 0 &&
        smi_node_operands(node)[0]->dtype == SMI_TUPLE)
        smi_node_result_slots(smi_node_operands(node)[0])[smi_node_attributes(node)[0]].node = NULL;
}

void smi_node_destroy(smi_node_pool *pool, smi_node *node) {
    /* A node without references is in no list, so its link can chain those still to be freed. */
    node->next = NULL;
    while (node) {
        smi_node *rest = node->next;
        leave_tuple(node);
        smi_node *const *operands = smi_node_operands(node);
        for (uint32_t i = 0; i < node->operand_count; i++) {
            if (--operands[i]->references == 0) {
                operands[i]->next = rest;
                rest = operands[i];
            }
        }
        if (node->value)
            pool->release_value(pool, node->value);
        for (int i = 0; i < node->attachment_count; i++)
            smi_node_attachment(node, i)->detach(smi_node_attachment(node, i));
        if (node->origin)
            smi_origin_release(node->origin);
        if (node->size_class == UNPOOLED) {
            free_unpooled(pool, node);
        } else {
            node->next = pool->free_nodes[node->size_class];
            pool->free_nodes[node->size_class] = node;
        }
        pool->node_count--;
        node = rest;
    }
}

void smi_node_drop_history(smi_node_pool *pool, smi_node *node) {
    uint32_t count = node->operand_count;
    leave_tuple(node);
    node->operand_count = 0;
    for (uint32_t i = 0; i < count; i++)
        smi_node_release(pool, smi_node_operands(node)[i]);
}

void smi_node_drop_rule(smi_node_pool *pool, smi_node *alias) {
    while (alias->operand_count > 1)
        smi_node_release(pool, smi_node_operands(alias)[--alias->operand_count]);
}

/* ---- Trimming ---- */

/* The addresses of a pool's chunks, in order. */
typedef struct {
    struct smi_node_chunk **chunks;
    size_t count;
} chunk_index;

static int compare_chunks(const void *left, const void *right) {
    uintptr_t a = (uintptr_t) * (struct smi_node_chunk *const *)left;
    uintptr_t b = (uintptr_t) * (struct smi_node_chunk *const *)right;
    return (a > b) - (a < b);
}

static struct smi_node_chunk *chunk_of(chunk_index index, const smi_node *node) {
    size_t low = 0;
    for (size_t high = index.count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)index.chunks[middle] < (uintptr_t)node)
            low = middle;
        else
            high = middle;
    }
    return index.chunks[low];
}

/* The newest chunk is still being carved. */
static bool is_empty(const smi_node_pool *pool, const struct smi_node_chunk *chunk) {
    return chunk != pool->chunks && chunk->free == chunk->carved;
}

static void unlist_nodes_of_empty_chunks(smi_node_pool *pool, chunk_index index) {
    for (size_t size_class = 0; size_class < SMI_NODE_SIZE_CLASSES; size_class++)
        for (const smi_node *node = pool->free_nodes[size_class]; node; node = node->next)
            chunk_of(index, node)->free++;
    for (size_t size_class = 0; size_class < SMI_NODE_SIZE_CLASSES; size_class++)
        for (smi_node **link = &pool->free_nodes[size_class]; *link;)
            if (is_empty(pool, chunk_of(index, *link)))
                *link = (*link)->next;
            else
                link = &(*link)->next;
}

void smi_node_pool_free_empty_chunks(smi_node_pool *pool) {
    chunk_index index = {smi_allocate(pool->bytes / CHUNK_BYTES, sizeof(void *))};
    if (!index.chunks)
        return;
    for (struct smi_node_chunk *chunk = pool->chunks; chunk; chunk = chunk->next) {
        chunk->free = 0;
        index.chunks[index.count++] = chunk;
    }
    qsort(index.chunks, index.count, sizeof(void *), compare_chunks);
    unlist_nodes_of_empty_chunks(pool, index);
    smi_free(index.chunks);
    for (struct smi_node_chunk **link = &pool->chunks, *chunk; (chunk = *link);) {
        if (is_empty(pool, chunk)) {
            *link = chunk->next;
            pool->bytes -= CHUNK_BYTES;
            smi_free(chunk);
        } else {
            link = &chunk->next;
        }
    }
}

bool smi_node_pool_trim(smi_node_pool *pool) {
    uint64_t most_held = pool->node_count + (pool->last_serial - pool->offered_serial);
    pool->offered_serial = pool->last_serial;
    bool is_idle = pool->bytes > pool->trimmed_bytes + LEAST_TRIMMED_BYTES &&
                   pool->bytes / IDLE_BYTES_PER_NODE > most_held;
    pool->idle_offers = is_idle ? pool->idle_offers + 1 : 0;
    if (pool->idle_offers < IDLE_OFFERS)
        return false;
    smi_node_pool_free_empty_chunks(pool);
    pool->trimmed_bytes = pool->bytes;
    pool->idle_offers = 0;
    return true;
}

void smi_node_pool_free(smi_node_pool *pool) {
    while (pool->chunks) {
        struct smi_node_chunk *next = pool->chunks->next;
        smi_free(pool->chunks);
        pool->chunks = next;
    }
    *pool = (smi_node_pool){0};
}
