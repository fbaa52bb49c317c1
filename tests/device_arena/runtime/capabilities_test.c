/* Each capability that a back end states changes what the library does, and nothing else. */
#include "device_arena/device.h"
#include "lower/registry.h"
#include "tests/device_arena/stepping.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MEBIBYTE = 1 << 20,
    OF_HOST_MEMORY =
        SM_CAN_ADDRESS_MEMORY | SM_CAN_OVERCOMMIT | SM_CAN_SURVIVE_FORK | SM_CAN_EXIT_WHILE_RUNNING,
};

/* ---- "ref", with memory of its own ---- */

static size_t copies, workspace_wanted, workspace_given;
static sm_device *exiting; /* in a child that is about to exit */
static atomic_bool run_has_ended;

static sm_status allocate(void *device, size_t bytes, void **memory) {
    (void)device;
    return posix_memalign(memory, 64, bytes) == 0 ? SM_OK : SM_ERROR_MEMORY;
}

static void release(void *device, void *memory) {
    (void)device;
    free(memory);
}

static sm_status write_bytes(void *device, void *memory, size_t offset, const void *data,
                             size_t bytes) {
    (void)device;
    copies++;
    memcpy((char *)memory + offset, data, bytes);
    return SM_OK;
}

static sm_status read_bytes(void *device, void *memory, size_t offset, void *data, size_t bytes) {
    return write_bytes(device, data, 0, (char *)memory + offset, bytes);
}

static sm_status compile(void *device, const sm_graph *graph, sm_compilation *compilation,
                         void **program) {
    sm_status status = smi_ref_backend.compile(device, graph, compilation, program);
    if (workspace_wanted)
        sm_compilation_set_workspace(compilation, workspace_wanted);
    return status;
}

static bool is_awaited(sm_device *device) {
    pthread_mutex_lock(&device->lock.mutex);
    bool awaited = device->lock.suspended_calls > 0;
    pthread_mutex_unlock(&device->lock.mutex);
    return awaited;
}

static sm_status execute(void *device, void *program, const sm_bindings *bindings,
                         sm_execution *execution) {
    while (exiting && !is_awaited(exiting))
        sched_yield();
    run_has_ended = true;
    workspace_given = bindings->workspace.bytes;
    return smi_ref_backend.execute(device, program, bindings, execution);
}

/* ---- What the library does ---- */

static bool maps(sm_device *device) {
    const void *data;
    sm_mapping *mapping;
    copies = 0;
    sm_tensor x = VECTOR(device, 3);
    bool is_mapped = sm_map(x, &data, &mapping) == SM_OK && *(const float *)data == 3;
    sm_unmap(mapping);
    sm_clear_error();
    EXPECT_VALUES(x, 3);
    cr_expect_eq(copies, is_mapped ? 0 : 2);
    return is_mapped;
}

static bool borrows_unaligned(sm_device *device) {
    _Alignas(64) static const float lent[] = {1, 2};
    return sm_check(sm_from_memory(device, SM_F32, SM_DIMS(1), lent + 1, NULL, NULL)) == SM_OK;
}

static bool leaves_room_to_grow(sm_device *device) {
    workspace_wanted = MEBIBYTE;
    EXPECT_VALUES(sm_square(VECTOR(device, 3)), 9);
    workspace_wanted *= 2;
    EXPECT_VALUES(sm_negative(VECTOR(device, 3)), -3);
    return workspace_given > workspace_wanted;
}

/* Whether `work` exits with 0 in a child. */
static bool holds_in_child(void (*work)(sm_device *), sm_device *device) {
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        work(device);
    }
    int status = -1;
    cr_assert(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return status == 0;
}

static void goes_on(sm_device *device) {
    double value = 0;
    _exit(sm_item(sm_square(test_number(device, 3)), &value) != SM_OK || value != 9);
}

static void exit_with_whether_the_run_ended(void) {
    _exit(run_has_ended);
}

static char name[16];

static void exits_in_mid_run(sm_device *device) {
    if (sm_device_open(name, &device) != SM_OK || atexit(exit_with_whether_the_run_ended) != 0)
        abort();
    sm_tensor y = sm_keep(sm_square(test_number(device, 3)));
    sm_graph *graph;
    if (sm_graph_of(1, &y, &graph) != SM_OK || sm_compile(device, graph) != SM_OK)
        abort();
    run_has_ended = false;
    exiting = device;
    sm_sync_tensors(1, &y);
    exit(1);
}

/* Registers a table, and gives the capabilities that the library then acts on. */
static uint32_t observe(size_t size, bool has_own_memory, uint32_t stated) {
    static int count;
    (void)snprintf(name, sizeof name, "able%d", count++);
    sm_backend table = {size,
                        name,
                        .compile = compile,
                        .execute = execute,
                        .destroy = smi_ref_backend.destroy,
                        .capabilities = stated};
    if (has_own_memory) {
        table.allocate = allocate;
        table.release = release;
        table.write = write_bytes;
        table.read = read_bytes;
    }
    REQUIRE_OK(sm_backend_register(&table));
    workspace_wanted = 0;
    sm_device *device = test_open(name);
    uint32_t seen = maps(device) ? SM_CAN_ADDRESS_MEMORY : 0;
    seen |= borrows_unaligned(device) ? SM_CAN_READ_UNALIGNED : 0;
    seen |= holds_in_child(goes_on, device) ? SM_CAN_SURVIVE_FORK : 0;
    seen |= holds_in_child(exits_in_mid_run, device) ? SM_CAN_EXIT_WHILE_RUNNING : 0;
    seen |= leaves_room_to_grow(device) ? SM_CAN_OVERCOMMIT : 0;
    test_close(device);
    return seen;
}

Test(capabilities, each_has_its_own_effect) {
    const uint32_t sets[] = {0,
                             SM_CAN_ADDRESS_MEMORY,
                             SM_CAN_ADDRESS_MEMORY | SM_CAN_READ_UNALIGNED,
                             SM_CAN_OVERCOMMIT,
                             SM_CAN_SURVIVE_FORK,
                             SM_CAN_EXIT_WHILE_RUNNING};
    for (size_t i = 0; i < SMI_COUNT(sets); i++)
        cr_expect_eq(observe(sizeof(sm_backend), true, sets[i]), sets[i], "%u", sets[i]);
}

Test(capabilities, a_table_that_ends_before_them_has_those_of_its_memory) {
    size_t size = offsetof(sm_backend, opset);
    cr_expect_eq(observe(size, true, UINT32_MAX), 0);
    cr_expect_eq(observe(size, false, UINT32_MAX), OF_HOST_MEMORY);
}
