/* Any request for host memory, device memory or a thread may be refused. sweep.h has the method. */
#include "base/error.h"
#include "base/memory.h"
#include "tests/lower/cpu/native/support.h"
#include "tests/safety/interposer.h"
#include "tests/safety/size.h"
#include "tests/safety/sweep.h"
#include "tests/safety/vulkan_refusals.h"
#include "tests/support/wrapped.h"
#include "tests/tensor/files/folder.h"

#include <stdio.h>
#include <unistd.h>

TestSuite(allocation, .init = test_folder_enter, .fini = test_folder_leave);

/* The places in a scene's tensors. */
enum { WEIGHT, RESULT };

#define STAGES(...) ((test_stage *const[]){__VA_ARGS__, NULL})

/* "wrapped" stands for the devices that have memory of their own. */
static void sweep_each_device(test_stage *const *stages) {
    test_close(test_open_wrapped((test_hooks){0}));
    test_sweep("cpu", stages);
    test_sweep("wrapped", stages);
}

/* ---- Stages for all scenarios ---- */

static sm_tensor matrix(const test_scene *scene, float first) {
    return sm_from_host(scene->device, SM_F32, SM_DIMS(2, 2), (float[]){first, 2, -3, 4});
}

static sm_status keep(test_scene *scene, int place, sm_tensor tensor) {
    SMI_TRY(sm_check(tensor));
    if (scene->tensors[place].id)
        sm_release(scene->tensors[place]);
    scene->tensors[place] = sm_keep(tensor);
    return SM_OK;
}

static sm_status make_weight(test_scene *scene) {
    SMI_TRY(sm_set_source("model.c", 1));
    SMI_TRY(sm_scope_begin("weight"));
    sm_tensor weight = sm_watch(matrix(scene, 1));
    SMI_TRY(sm_scope_end());
    SMI_TRY(sm_check(weight));
    if (!sm_is_watched(weight)) /* its error is pending, and asking for that would mark a step */
        return smi_report("watch", smi_fail_memory());
    SMI_TRY(sm_set_metadata(weight, "note", scene, NULL));
    SMI_TRY(keep(scene, WEIGHT, weight));
    return sm_set_source(NULL, 0);
}

static sm_status mark(test_scene *scene) {
    return sm_mark_step(scene->device);
}

static sm_status sync_steps(test_scene *scene) {
    return sm_sync(scene->device);
}

static sm_status read_weight(test_scene *scene) {
    return test_note_tensor(scene, scene->tensors[WEIGHT]);
}

static sm_status read_result(test_scene *scene) {
    return test_note_tensor(scene, scene->tensors[RESULT]);
}

static sm_status trace_product(test_scene *scene) {
    return keep(scene, RESULT, sm_tanh(sm_matmul(scene->tensors[WEIGHT], matrix(scene, 5))));
}

/* ---- Shared memory ---- */

/* The sweep finds the token if it is never given back, or given back after a failure. */
static sm_status borrow_weight(test_scene *scene) {
    static const float lent[] = {1, 2, -3, 4};
    void *token = smi_allocate(1, 1);
    if (!token)
        return smi_report("token", SM_ERROR_MEMORY);
    sm_tensor weight = sm_from_memory(scene->device, SM_F32, SM_DIMS(2, 2), lent, smi_free, token);
    sm_status status = keep(scene, WEIGHT, weight);
    if (status != SM_OK)
        smi_free(token);
    return status;
}

static sm_status write_through(test_scene *scene, int place) {
    float *data;
    sm_mapping *mapping;
    SMI_TRY(sm_map_writable(scene->tensors[place], (void **)&data, &mapping));
    data[0] = 7;
    sm_status status = sm_check(sm_negative(scene->tensors[place]));
    sm_unmap(mapping);
    return status;
}

static sm_status write_weight(test_scene *scene) {
    return write_through(scene, WEIGHT);
}

static sm_status write_result(test_scene *scene) {
    return write_through(scene, RESULT);
}

Test(allocation, shared_memory) {
    test_sweep("cpu", STAGES(borrow_weight, trace_product, mark, sync_steps, write_weight,
                             write_result, read_weight, read_result));
}

/* ---- Training ---- */

static sm_status make_optimizer(test_scene *scene) {
    return sm_adamw_create(1, &scene->tensors[WEIGHT], NULL, &scene->optimizer);
}

static sm_status trace_loss(test_scene *scene) {
    SMI_TRY(sm_random_seed(scene->device, scene->step));
    sm_tensor x = sm_dropout(matrix(scene, 5), 0.25, true);
    sm_tensor logits = sm_linear(x, scene->tensors[WEIGHT], SM_NO_TENSOR);
    sm_tensor labels = sm_arange(scene->device, SM_I32, 0, 2, 1);
    return keep(scene, RESULT, sm_cross_entropy(logits, labels, NULL));
}

static sm_status optimize(test_scene *scene) {
    sm_tensor gradient;
    SMI_TRY(sm_grad(scene->tensors[RESULT], 1, &scene->tensors[WEIGHT], &gradient));
    SMI_TRY(sm_check(sm_clip_grad_norm(1, &gradient, 1)));
    return sm_optimizer_step(scene->optimizer, 1, &gradient, sm_scalar(scene->device, SM_F32, 0.5));
}

Test(allocation, training) {
    sweep_each_device(STAGES(make_weight, make_optimizer, mark, trace_loss, optimize, mark,
                             sync_steps, read_result, read_weight));
}

Test(allocation, training_without_marks) {
    test_sweep("ref", STAGES(make_weight, make_optimizer, trace_loss, optimize, trace_loss,
                             optimize, trace_loss, optimize, trace_loss, optimize, read_result,
                             trace_loss, optimize, read_weight));
}

/* ---- Whole gradients ---- */

/* Memory may run out first, but a partial gradient is never given. */
static sm_status refuse_gradient(test_scene *scene, sm_tensor x) {
    sm_tensor gradient;
    sm_status status =
        sm_grad(sm_sum(x, SM_ALL_AXES, false), 1, &scene->tensors[WEIGHT], &gradient);
    cr_assert_neq(status, SM_OK);
    if (status != SM_ERROR_GRADIENT)
        return status;
    sm_clear_error();
    return SM_OK;
}

static sm_status refuse_result(test_scene *scene) {
    return refuse_gradient(scene, scene->tensors[RESULT]);
}

static sm_status square_result(test_scene *scene) {
    return keep(scene, RESULT, sm_square(scene->tensors[RESULT]));
}

static sm_status send_result_on_a_trip(test_scene *scene) {
    sm_device *away;
    SMI_TRY(sm_device_open("ref", &away));
    sm_tensor copy = sm_to_device(scene->tensors[RESULT], away);
    sm_status status = keep(scene, RESULT, sm_to_device(copy, scene->device));
    sm_device_close(away);
    return status;
}

Test(allocation, summaries_of_history) {
    test_sweep("cpu", STAGES(make_weight, trace_product, mark, refuse_result, square_result, mark,
                             send_result_on_a_trip, refuse_result, read_result));
}

static sm_status make_unwatched_weight(test_scene *scene) {
    return keep(scene, WEIGHT, matrix(scene, 1));
}

static sm_status watch_weight(test_scene *scene) {
    return sm_is_watched(sm_watch(scene->tensors[WEIGHT])) ? SM_OK
                                                           : smi_report("watch", smi_fail_memory());
}

Test(allocation, a_watch_after_a_read) {
    test_sweep("cpu", STAGES(make_unwatched_weight, trace_product, read_result, watch_weight,
                             refuse_result));
}

/* ---- Index faults ---- */

static sm_status trace_bad_index(test_scene *scene) {
    sm_tensor index = sm_from_host(scene->device, SM_I32, SM_DIMS(1), (int32_t[]){7});
    return keep(scene, RESULT, sm_take(scene->tensors[WEIGHT], index, 0));
}

/* With no memory to describe the fault, the value still fails, and for good. */
static sm_status refuse_to_read_result(test_scene *scene) {
    sm_status status = sm_read(scene->tensors[RESULT], (float[2]){0}, 2 * sizeof(float));
    cr_assert(status == SM_ERROR_INDEX || status == SM_ERROR_MEMORY, "%s", sm_error_message());
    sm_clear_error();
    return SM_OK;
}

Test(allocation, an_index_fault) {
    sweep_each_device(STAGES(make_weight, read_weight, trace_bad_index, refuse_to_read_result,
                             square_result, refuse_to_read_result));
}

/* ---- Named optimizers ---- */

static sm_status make_named_optimizer(test_scene *scene) {
    sm_adamw_options options = {sizeof options, .names = (const char *[]){"weight", "unused"}};
    sm_tensor unused = sm_ones(scene->device, SM_F32, SM_DIMS(1));
    return sm_adamw_create(2, (sm_tensor[]){scene->tensors[WEIGHT], unused}, &options,
                           &scene->optimizer);
}

static sm_status minimize(test_scene *scene) {
    return sm_optimizer_minimize(scene->optimizer, scene->tensors[RESULT],
                                 sm_scalar(scene->device, SM_F32, 0.5), 1);
}

static sm_status load_by_position(test_scene *scene) {
    const char *names[] = {"0.exp_avg", "0.exp_avg_sq", "1.exp_avg", "1.exp_avg_sq", "step"};
    sm_tensor state[5];
    sm_optimizer_state(scene->optimizer, NULL, state, 5);
    return sm_optimizer_load_state(scene->optimizer, 5, names, state);
}

Test(allocation, named_optimizer_state) {
    sweep_each_device(STAGES(make_weight, make_named_optimizer, mark, trace_loss, minimize,
                             load_by_position, mark, sync_steps, read_weight));
}

static sm_status interpose_on_driver(test_scene *scene) {
    test_interpose_on_vulkan(scene->device);
    return SM_OK;
}

/* Each run opens the driver and compiles a shader. Scaled down, only the driver refuses. */
Test(allocation, vulkan) {
    test_spare_the_host(test_size(true, false));
    setenv("STEPMARK_VULKAN_MINIMAL", "1", true); /* which makes it stage its copies */
    test_sweep("vulkan", STAGES(interpose_on_driver, make_weight, trace_product, mark, sync_steps,
                                read_result));
}

/* ---- Layers whose kernels or decompositions are their own ---- */

static sm_status trace_layers(test_scene *scene) {
    sm_tensor image = sm_reshape(scene->tensors[WEIGHT], SM_DIMS(1, 1, 2, 2)), gradient;
    sm_tensor mixed = sm_attention(image, image, image, NULL);
    sm_tensor loss = sm_conv2d(mixed, image, SM_NO_TENSOR, NULL);
    SMI_TRY(sm_grad(loss, 1, &scene->tensors[WEIGHT], &gradient));
    return keep(scene, RESULT, gradient);
}

/* The second derivative decomposes a tuple, and the mask's gradient is made of primitives. */
static sm_status trace_tuples(test_scene *scene) {
    sm_tensor image = sm_reshape(scene->tensors[WEIGHT], SM_DIMS(1, 1, 2, 2)), values, positions,
              gradient;
    sm_attention_options options = {sizeof options, true, image};
    SMI_TRY(
        sm_top_k(sm_attention(image, image, image, &options), 1, -1, true, &values, &positions));
    SMI_TRY(sm_grad(sm_sum(values, SM_ALL_AXES, false), 1, &scene->tensors[WEIGHT], &gradient));
    SMI_TRY(sm_grad(sm_sum(gradient, SM_ALL_AXES, false), 1, &scene->tensors[WEIGHT], &gradient));
    return keep(scene, RESULT, gradient);
}

Test(allocation, several_results) {
    sweep_each_device(STAGES(make_weight, trace_tuples, read_result));
}

static sm_status trace_windows(test_scene *scene) {
    sm_tensor weight = scene->tensors[WEIGHT], start = sm_scalar_int(scene->device, SM_I32, 1);
    sm_tensor next = sm_subtract(start, start), gradient;
    sm_tensor row = sm_matmul(sm_dynamic_slice(weight, SM_DIMS(0), &start, SM_DIMS(1)), weight);
    sm_tensor updated = sm_dynamic_update_slice(weight, row, SM_DIMS(0), &next);
    SMI_TRY(sm_grad(sm_sum(updated, SM_ALL_AXES, false), 1, &weight, &gradient));
    return keep(scene, RESULT, gradient);
}

Test(allocation, windows) {
    sweep_each_device(STAGES(make_weight, trace_windows, read_result));
}

Test(allocation, attention_and_convolution) {
    sweep_each_device(STAGES(make_weight, trace_layers, read_result));
}

static sm_status trace_indexing(test_scene *scene) {
    sm_tensor weight = scene->tensors[WEIGHT], gradient;
    sm_tensor both = sm_concat(2, (sm_tensor[]){sm_sort(weight, 0, true), weight}, 1);
    sm_tensor loss = sm_max(sm_cumulative_sum(both, 1, false), SM_ALL_AXES, false);
    SMI_TRY(sm_grad(loss, 1, &weight, &gradient));
    return keep(scene, RESULT, gradient);
}

Test(allocation, sorting_scanning_and_scattering) {
    sweep_each_device(STAGES(make_weight, trace_indexing, read_result));
}

/* ---- Early reads and replay ---- */

static sm_status descend(test_scene *scene) {
    sm_tensor weight = scene->tensors[WEIGHT], gradient;
    SMI_TRY(sm_grad(scene->tensors[RESULT], 1, &weight, &gradient));
    return sm_assign(weight, sm_subtract(weight, gradient));
}

static sm_status trace_energy(test_scene *scene) {
    sm_tensor weight = scene->tensors[WEIGHT];
    return keep(scene, RESULT, sm_sum(sm_tanh(sm_matmul(weight, weight)), SM_ALL_AXES, false));
}

static sm_status discard_a_change(test_scene *scene) {
    SMI_TRY(sm_assign(scene->tensors[WEIGHT], sm_negative(scene->tensors[WEIGHT])));
    return sm_discard(scene->device);
}

Test(allocation, speculative_sync_and_discard) {
    sweep_each_device(STAGES(make_weight, mark, trace_energy, read_result, descend, mark,
                             trace_energy, read_result, descend, mark, sync_steps, discard_a_change,
                             read_weight));
}

/* A capture that fails is over, and has marked what it traced, so the weight is put back. */
static sm_status capture(test_scene *scene) {
    sm_tensor weight = scene->tensors[WEIGHT];
    if (scene->is_retry)
        SMI_TRY(sm_assign(weight, matrix(scene, 1)));
    SMI_TRY(sm_capture_begin(scene->device));
    sm_tensor x = matrix(scene, 5);
    double factor = 0;
    sm_item(sm_from_host(scene->device, SM_F64, SM_NO_DIMS, &(double){2}), &factor);
    sm_watch(weight); /* which each run checks */
    sm_tensor slope;
    sm_grad(sm_sum(sm_multiply(weight, x), SM_ALL_AXES, false), 1, &weight, &slope);
    sm_assign(weight, sm_multiply(sm_add(weight, x), sm_scalar(scene->device, SM_F32, factor)));
    sm_keep(sm_multiply(weight, slope)); /* which each run gives a summary */
    return sm_capture_end(scene->device, 1, &x, &scene->replay);
}

/* One that fails in its sync has marked the step, whose cut is waiting. */
static sm_status replay(test_scene *scene) {
    if (sm_step_count(scene->device) > scene->step)
        return sm_sync(scene->device);
    return sm_replay_run(scene->replay, 1, (sm_tensor[]){matrix(scene, 7)});
}

Test(allocation, capture_and_replay) {
    sweep_each_device(STAGES(make_weight, mark, capture, replay, replay, read_weight));
}

/* ---- Reports and export ---- */

static sm_status report(test_scene *scene) {
    SMI_TRY(test_note_text(scene, sm_live_tensor_report(scene->device, &scene->text)));
    return test_note_text(scene, sm_scope_of(scene->tensors[WEIGHT], &scene->text));
}

static sm_status take_graph(test_scene *scene) {
    return sm_graph_of(1, &scene->tensors[RESULT], &scene->graph);
}

static sm_status export_graph(test_scene *scene) {
    SMI_TRY(test_note_text(scene, sm_graph_to_stablehlo(scene->graph, &scene->text)));
    return test_note_text(scene, sm_graph_to_dot(scene->graph, SM_GROUP_BY_SCOPE, &scene->text));
}

static sm_status read_graph_back(test_scene *scene) {
    sm_graph *parsed = NULL;
    sm_status status = sm_graph_to_text(scene->graph, &scene->text);
    if (status == SM_OK)
        status = sm_graph_from_text(scene->text, strlen(scene->text), &parsed);
    SMI_TRY(test_note_text(scene, status));
    sm_graph_release(scene->graph);
    scene->graph = parsed;
    return SM_OK;
}

static sm_status compile_ahead(test_scene *scene) {
    return sm_compile(scene->device, scene->graph);
}

static sm_status apply_graph(test_scene *scene) {
    sm_tensor arguments[2], result;
    SMI_TRY(sm_pending_arguments(1, &scene->tensors[RESULT], 2, arguments));
    SMI_TRY(sm_graph_apply(scene->graph, scene->device, 2, arguments, 1, &result));
    return keep(scene, RESULT, sm_negative(result));
}

static sm_status explain(test_scene *scene) {
    SMI_TRY(test_note_text(scene, sm_explain_compile(scene->device, NULL, &scene->text)));
    sm_graph *synced;
    SMI_TRY(sm_synced_graph(scene->device, sm_graph_hash(scene->graph), &synced));
    sm_status status = sm_graph_to_dot(synced, SM_GROUP_BY_KERNEL, &scene->text);
    sm_graph_release(synced);
    return test_note_text(scene, status);
}

Test(allocation, reports_and_export) {
    sweep_each_device(STAGES(make_weight, trace_product, report, take_graph, export_graph,
                             read_graph_back, compile_ahead, apply_graph, read_result, explain));
}

/* ---- Nested graphs ---- */

static sm_status pass_on(void *user, sm_tensor output, sm_tensor output_gradient, size_t count,
                         const sm_tensor *inputs, sm_tensor *gradients) {
    (void)user, (void)output, (void)count, (void)inputs;
    gradients[0] = output_gradient;
    return SM_OK;
}

/* A body in a body, with a stop, a draw, a rule of the library's and one of the user's. */
static sm_status trace_calls(test_scene *scene) {
    sm_tensor weight = scene->tensors[WEIGHT], x = matrix(scene, 5), outer, inner, gradient;
    SMI_TRY(sm_random_seed(scene->device, 1));
    SMI_TRY(sm_body_begin(1, &x, &outer));
    SMI_TRY(sm_body_begin(1, &outer, &inner));
    sm_tensor y = sm_relu(sm_multiply(sm_matmul(inner, weight), sm_stop_gradient(weight)));
    SMI_TRY(sm_body_end(1, &inner, 1, &y, &y));
    y = sm_dropout(sm_dropout(y, 0.25, true), 0.25, true);
    y = sm_custom_gradient(sm_round(y), 1, (sm_tensor[]){sm_sin(y)}, pass_on, NULL, NULL);
    SMI_TRY(sm_body_end(1, &outer, 1, &y, &y));
    SMI_TRY(sm_vjp(1, &y, &y, 1, &weight, &gradient));
    return keep(scene, RESULT, gradient);
}

static sm_status call_graph(test_scene *scene) {
    sm_graph_info info = {sizeof info};
    sm_tensor arguments[16], result;
    SMI_TRY(sm_graph_describe(scene->graph, &info));
    size_t count = info.input_count + info.scalar_count;
    SMI_TRY(sm_pending_arguments(1, &scene->tensors[RESULT], count, arguments));
    SMI_TRY(sm_graph_call(scene->graph, scene->device, count, arguments, 1, &result));
    return keep(scene, RESULT, result);
}

Test(allocation, nested_graphs) {
    test_sweep("ref", STAGES(make_weight, trace_calls, take_graph, export_graph, read_graph_back,
                             call_graph, read_result));
}

/* ---- Files ---- */

/* Short, since Jansson does not survive every failure to make room for a longer string. */
static const char *const names[] = {"weight", "result"};
static const char *const keys[] = {"key"};
static const char *const values[] = {"\xc0\x80"};

static sm_status save_safetensors(test_scene *scene) {
    return sm_safetensors_save("safetensors", 2, names, scene->tensors, 1, keys, values);
}

static sm_status note_file(test_scene *scene, const sm_safetensors *file) {
    const char *value = sm_safetensors_metadata(file, keys[0]);
    test_note(scene, value, value ? strlen(value) : 0);
    SMI_TRY(test_note_tensor(scene, sm_safetensors_tensor(file, names[WEIGHT])));
    return test_note_tensor(scene, sm_safetensors_tensor(file, names[RESULT]));
}

static sm_status load_safetensors(test_scene *scene) {
    sm_safetensors *file;
    SMI_TRY(sm_safetensors_load(scene->device, "safetensors", &file));
    sm_status status = note_file(scene, file);
    sm_safetensors_destroy(file);
    return status;
}

static sm_status save_npy(test_scene *scene) {
    return sm_npy_save("npy", scene->tensors[RESULT]);
}

static sm_status load_npy(test_scene *scene) {
    return test_note_tensor(scene, sm_npy_load(scene->device, "npy"));
}

/* So that no run finds the files of the one before. */
static sm_status remove_files(test_scene *scene) {
    int results[] = {unlink("safetensors"), unlink("npy"), test_folder_count()};
    test_note(scene, results, sizeof results);
    return SM_OK;
}

Test(allocation, saving_and_loading) {
    sweep_each_device(STAGES(make_weight, trace_product, save_safetensors, load_safetensors,
                             save_npy, load_npy, remove_files));
}

/* ---- Profiles and native kernels, which may do less for want of memory ---- */

static sm_status start_profile(test_scene *scene) {
    (void)scene;
    return sm_profile_begin(NULL);
}

static sm_status stop_profile(test_scene *scene) {
    return sm_profile_end(&scene->profile);
}

static sm_status write_profile(test_scene *scene) {
    SMI_TRY(sm_profile_save(scene->profile, "trace.json"));
    return sm_profile_summary(scene->profile, &scene->text);
}

Test(allocation, profiling) {
    sweep_each_device(STAGES(make_weight, start_profile, trace_product, read_result, stop_profile,
                             write_profile));
}

static sm_status trace_wave(test_scene *scene) {
    return keep(scene, RESULT, sm_tanh(sm_arange(scene->device, SM_F32, 0, 64, 1)));
}

static sm_status await_kernels(test_scene *scene) {
    (void)scene;
    sm_native_wait();
    return SM_OK;
}

/* The first run fills the disk cache, so only those that fail to read it start a compiler. */
Test(allocation, native_kernels) {
    test_native_use_cache_here();
    test_sweep("cpu", STAGES(trace_wave, read_result, await_kernels, trace_wave, read_result));
    cr_expect_gt(test_folder_count(), 0);
}
