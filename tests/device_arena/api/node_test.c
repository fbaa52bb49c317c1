/* Nodes, their metadata and their text. */
#include "tests/device_arena/stepping.h"
#include "tests/ir/graph_text.h"

#include <string.h>

Test(node, leads_to_its_operands_and_to_the_live_tensors_that_host_it) {
    sm_device *device = test_open("ref");
    sm_tensor x = sm_keep(VECTOR(device, 1));
    sm_tensor y = sm_keep(sm_tanh(x)), twin = sm_watch(sm_keep(VECTOR(device, 0))), hosts[2];
    sm_assign(twin, y);
    sm_node node, operand;
    REQUIRE_OK(sm_node_of(twin, &node));
    cr_expect_str_eq(sm_node_op(node), "tanh");
    cr_expect_eq(sm_node_tensors(node, hosts, 2), 2);
    cr_expect(hosts[0].id == twin.id && hosts[1].id == y.id);
    REQUIRE_OK(sm_node_operand(node, 0, &operand));
    cr_expect(sm_node_tensors(operand, hosts, 2) == 1 && hosts[0].id == x.id);
    sm_assign(twin, x);
    cr_expect(sm_node_tensors(node, hosts, 2) == 1 && hosts[0].id == y.id);
    cr_expect_eq(sm_node_tensors(operand, NULL, 0), 2);

    STEP(device);
    cr_expect_str_eq(sm_node_op(node), "input");
    cr_expect_eq(sm_node_operand_count(node), 0);
    sm_release(y);
    cr_expect_eq(sm_node_tensors(node, NULL, 0), 0);
    EXPECT_ERROR((sm_tensor){node.id}, SM_ERROR_HANDLE, "handle");
    EXPECT_STATUS(sm_node_operand(node, 0, &operand), SM_ERROR_ARGUMENT, "has 0");
    sm_node_release(node);
    cr_expect_null(sm_node_op(node));
    test_close(device);
}

typedef struct {
    sm_tensor tensor;
    int destroyed;
} note;

static void destroy_note(void *pointer) {
    note *own = pointer;
    own->destroyed++;
    if (own->tensor.id) /* which would deadlock under a lock */
        sm_release(own->tensor);
}

Test(node, metadata_passes_to_the_placeholder_and_is_destroyed_once_with_no_lock_held) {
    sm_device *device = test_open("ref");
    note replaced = {0}, on_root = {sm_keep(VECTOR(device, 1))}, on_inner = {0}, at_close = {0};
    sm_tensor inner = sm_square(VECTOR(device, 2)), root = sm_keep(sm_negative(inner));
    REQUIRE_OK(sm_set_metadata(inner, "note", &on_inner, destroy_note));
    REQUIRE_OK(sm_set_metadata(root, "note", &replaced, destroy_note));
    REQUIRE_OK(sm_set_metadata(root, "other", &at_close, NULL));
    REQUIRE_OK(sm_set_metadata(root, "note", &on_root, destroy_note));
    cr_expect_eq(replaced.destroyed, 1);
    sm_watch(root);
    STEP(device);
    cr_expect_eq(sm_metadata(root, "note"), &on_root);
    REQUIRE_OK(sm_set_metadata(root, "other", NULL, NULL));
    cr_expect_null(sm_metadata(root, "other"));
    EXPECT_STATUS(sm_set_metadata(root, NULL, &at_close, destroy_note), SM_ERROR_ARGUMENT, "key");
    cr_expect_eq(on_root.destroyed + at_close.destroyed, 0);

    sm_set_metadata(VECTOR(device, 3), "note", &at_close, destroy_note);
    sm_release(root);
    test_close(device);
    cr_expect(on_root.destroyed == 1 && on_inner.destroyed == 1 && at_close.destroyed == 1);
}

Test(node, graph_text_shows_annotations_as_text_and_syncs_nothing) {
    sm_device *device = test_open("ref");
    sm_tensor x = VECTOR(device, 1, 2);
    sm_scope_begin("model");
    sm_scope_begin("a \"b\"\n\xff");
    sm_tensor y = sm_add(x, sm_ones(device, SM_F32, SM_DIMS(2)));
    sm_scope_end();
    sm_set_source("main.c", 12);
    y = sm_sum(y, SM_ALL_AXES, true);
    sm_set_metadata(y, "line", &x, NULL);
    sm_scope_end();
    EXPECT_STATUS(sm_scope_end(), SM_ERROR_STATE, "no name scope");

    char *text = test_text_of(1, &y);
    cr_expect_str_eq(
        strchr(text, '%'),
        "%0 = input {0} : f32[2]\n"
        "%1 = constant {0x3f800000} : f32[2] scope \"model/a \\\"b\\\"\\n\\ufffd\"  # 1\n"
        "%2 = add %0 %1 : f32[2] scope \"model/a \\\"b\\\"\\n\\ufffd\"\n"
        "%3 = reduce_sum %2 {1} : f32[1] scope \"model\" source \"main.c\" 12 metadata \"line\"\n"
        "outputs %3\n");
    EXPECT_COUNTER(device, "graphs_hashed", 0);
    sm_text_free(text);
    test_close(device);
}
