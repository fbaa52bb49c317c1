/* Runs an epilogue as a tile program whose tiles are cut from the blocks that it is given. */
#include "lower/cpu/tile/epilogue.h"

#include "lower/cpu/native/site.h"
#include "lower/cpu/tile/worker.h"

struct smi_epilogue {
    smi_tile_program program;
    smi_native_site site;
    const smi_loop *loop;
    const smi_instruction *plain_store; /* if the epilogue is no more than that */
};

static const smi_instruction *find_plain_store(const smi_loop *loop) {
    if (loop->instruction_count != 2 || loop->instructions[0].kind != SMI_LOOP_PRODUCT)
        return NULL;
    const smi_instruction *store = &loop->instructions[1];
    int64_t stride = 1;
    for (int axis = loop->rank - 1; axis >= 0; stride *= loop->extents[axis--])
        if (loop->accesses[store->access].strides[axis] != stride)
            return NULL;
    return store;
}

sm_status smi_epilogue_create(const smi_kernel *kernel, const smi_cpu_target *target,
                              smi_epilogue **epilogue) {
    smi_epilogue *self = smi_allocate_zeroed(1, sizeof *self);
    if (!self)
        return SM_ERROR_MEMORY;
    self->loop = &kernel->loop;
    self->plain_store = find_plain_store(self->loop);
    self->program.layout = smi_layout_of_epilogue(self->loop);
    sm_status status = smi_tile_compile(&self->program, self->loop, target->isa);
    if (status != SM_OK) {
        smi_epilogue_free(self);
        return status;
    }
    smi_native_site_init(&self->site, self->loop, &self->program, target->isa);
    *epilogue = self;
    return SM_OK;
}

void smi_epilogue_free(smi_epilogue *epilogue) {
    if (!epilogue)
        return;
    smi_native_site_free(&epilogue->site);
    smi_tile_program_free(&epilogue->program);
    smi_free(epilogue);
}

smi_native_site *smi_epilogue_site(smi_epilogue *epilogue) {
    return epilogue->plain_store ? NULL : &epilogue->site;
}

size_t smi_epilogue_scratch_bytes(const smi_epilogue *epilogue) {
    return epilogue->program.scratch_bytes;
}

void *smi_epilogue_destination(const smi_epilogue *epilogue, const smi_cpu_frame *frame) {
    const smi_instruction *store = epilogue->plain_store;
    if (!store)
        return NULL;
    return (char *)frame->arguments[store->argument] +
           epilogue->loop->accesses[store->access].offset * (int64_t)sm_dtype_size(store->dtype);
}

void smi_epilogue_run(const smi_epilogue *epilogue, const smi_cpu_frame *frame, char *scratch,
                      const smi_block *block) {
    int64_t base_offset = -block->first_row * block->row_stride - block->first_column;
    smi_range columns = {block->first_column, block->column_count};
    smi_native_entry *entry = smi_native_site_entry(&epilogue->site);
    if (entry) {
        smi_native_call call = smi_native_call_of(&epilogue->site, frame, scratch);
        call.products = block->products;
        call.product_offset = base_offset;
        call.product_stride = block->row_stride;
        call.stores_rows = columns.first == 0;
        smi_native_run(entry, &call, frame, (smi_range){block->first_row, block->row_count},
                       columns);
        return;
    }
    smi_walk products;
    smi_walk_make_matrix(&products, base_offset, block->row_stride);
    smi_worker worker = smi_worker_start(&epilogue->program, frame, scratch);
    worker.product_walk = &products;
    worker.products = (char *)block->products;

    int64_t span = SMI_MIN(columns.count, SMI_TILE), band = smi_layout_pack(span);
    for (int64_t row = 0; row < block->row_count; row += band) {
        worker.rows = (smi_range){block->first_row + row, SMI_MIN(band, block->row_count - row)};
        smi_worker_run_rows(&worker, smi_row_section(0));
        smi_worker_run_pass(&worker, 0, columns, span);
        if (columns.first == 0)
            smi_worker_run_rows(&worker, smi_row_store_section(&epilogue->program));
    }
}
