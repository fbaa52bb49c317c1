/* Graph handles, as capsules. Their descriptions are tuples in the order of the package's fields.
 */
#include "binding.h"

#include <string.h>

static void release_graph(PyObject *capsule) {
    sm_graph_release(PyCapsule_GetPointer(capsule, SMI_PY_GRAPH));
}

PyObject *smi_py_wrap_graph(sm_graph *graph) {
    PyObject *capsule = PyCapsule_New(graph, SMI_PY_GRAPH, release_graph);
    if (!capsule)
        sm_graph_release(graph);
    return capsule;
}

/* For a call that writes to &call.graph. */
#define GRAPH(...) (smi_py_succeeded(__VA_ARGS__) ? smi_py_wrap_graph(call.graph) : NULL)

static PyObject *positions(size_t count, const uint32_t *values) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        smi_py_append(&list, PyLong_FromUnsignedLong(values[i]));
    return list;
}

static PyObject *ends(const sm_graph *graph, size_t count,
                      size_t (*node_of)(const sm_graph *graph, size_t index)) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        smi_py_append(&list, PyLong_FromSize_t(node_of(graph, i)));
    return list;
}

static PyObject *describe(const sm_graph *graph) {
    sm_graph_info info = {.size = sizeof info};
    if (!smi_py_succeeded(sm_graph_describe(graph, &info)))
        return NULL;
    return Py_BuildValue("nnNNNKKKi", (Py_ssize_t)info.node_count, (Py_ssize_t)info.kernel_count,
                         ends(graph, info.input_count, sm_graph_input),
                         ends(graph, info.scalar_count, sm_graph_scalar),
                         ends(graph, info.output_count, sm_graph_output),
                         (unsigned long long)info.flops, (unsigned long long)info.planned_bytes,
                         (unsigned long long)info.run_count, (int)info.cause);
}

static PyObject *describe_node(const sm_graph *graph, size_t node) {
    sm_node_info info = {.size = sizeof info};
    if (!smi_py_succeeded(sm_graph_node(graph, node, &info)))
        return NULL;
    return Py_BuildValue("siNNNNNi", info.op, (int)info.dtype, smi_py_dims(info.shape),
                         positions(info.operand_count, info.operands), smi_py_dims(info.attributes),
                         smi_py_string(info.scope), smi_py_string(info.file), info.line);
}

static PyObject *describe_kernel(const sm_graph *graph, size_t kernel) {
    sm_kernel_info info = {.size = sizeof info};
    if (!smi_py_succeeded(sm_graph_kernel(graph, kernel, &info)))
        return NULL;
    return Py_BuildValue("NNKK", smi_py_string(info.name), positions(info.node_count, info.nodes),
                         (unsigned long long)info.flops, (unsigned long long)info.bytes);
}

#define FUNCTIONS(X)                                                                               \
    X(synced_graph, "vh", GRAPH(sm_synced_graph(P(0), H(1), &call.graph)))                         \
    X(graph_of, "T", GRAPH(sm_graph_of(COUNT(0), TS(0), &call.graph)))                             \
    X(compile, "vg", STATUS(BLOCKING(sm_compile(P(0), P(1)))))                                     \
    X(graph_hash, "g", smi_py_hash(sm_graph_hash(P(0))))                                           \
    X(graph_describe, "g", describe(P(0)))                                                         \
    X(graph_node, "gu", describe_node(P(0), U(1)))                                                 \
    X(graph_kernel, "gu", describe_kernel(P(0), U(1)))                                             \
    X(graph_to_text, "g", TEXT(sm_graph_to_text(P(0), &call.text)))                                \
    X(graph_from_text, "s", GRAPH(sm_graph_from_text(S(0), strlen(S(0)), &call.graph)))            \
    X(graph_to_dot, "gb",                                                                          \
      TEXT(sm_graph_to_dot(P(0), B(1) ? SM_GROUP_BY_KERNEL : SM_GROUP_BY_SCOPE, &call.text)))      \
    X(graph_to_stablehlo, "g", TEXT(sm_graph_to_stablehlo(P(0), &call.text)))                      \
    X(graph_diff, "gg", TEXT(sm_graph_diff(P(0), P(1), &call.text)))                               \
    X(graph_apply, "gvTu", RESULTS(sm_graph_apply(P(0), P(1), COUNT(2), TS(2), U(3), ROOM(U(3))))) \
    X(graph_call, "gvTu", RESULTS(sm_graph_call(P(0), P(1), COUNT(2), TS(2), U(3), ROOM(U(3)))))   \
    X(graph_body, "guu", GRAPH(sm_graph_body(P(0), U(1), U(2), &call.graph)))                      \
    X(body_begin, "T", RESULTS(sm_body_begin(COUNT(0), TS(0), ROOM(COUNT(0)))))                    \
    X(body_end, "TT", RESULTS(sm_body_end(COUNT(0), TS(0), COUNT(1), TS(1), ROOM(COUNT(1)))))

SMI_PY_TABLE(smi_py_graph_functions, FUNCTIONS);
