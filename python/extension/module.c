/* The module stepmark._core. Its state is the process's, as the library's is. */
#include "listed.h"

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "stepmark._core",
    .m_doc = "The C library's functions, with positional arguments.",
    .m_size = -1,
};

static PyMethodDef *const tables[] = {
    smi_py_tensor_functions,  smi_py_op_functions,      smi_py_training_functions,
    smi_py_step_functions,    smi_py_graph_functions,   smi_py_memory_functions,
    smi_py_dlpack_functions,  smi_py_file_functions,    smi_py_annotation_functions,
    smi_py_capture_functions, smi_py_profile_functions, smi_py_indexing_functions,
    smi_py_entry_functions,
};

/* Makes a module of one list's ops, which can then be imported. */
static bool add_list(const char *name, PyMethodDef *ops) {
    PyObject *module = PyImport_AddModule(name);
    return module && PyModule_AddFunctions(module, ops) == 0;
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    sm_set_blocking_callback(smi_py_without_gil);
    PyObject *module = PyModule_Create(&definition);
    bool ok = module && smi_py_close_gate_at_exit() && smi_py_add_tensor_type(module) &&
              smi_py_add_mapping_type(module) &&
              PyModule_AddStringConstant(module, "version", sm_version()) == 0 &&
              add_list("stepmark._ops", smi_py_ops) && add_list("stepmark._nn_ops", smi_py_nn_ops);
    for (size_t i = 0; ok && i < sizeof tables / sizeof(PyMethodDef *); i++)
        ok = PyModule_AddFunctions(module, tables[i]) == 0;
    if (!ok)
        Py_CLEAR(module);
    return module;
}
