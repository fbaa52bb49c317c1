/* Weight files. */
#include "binding.h"

/* Two lists of pairs: the named tensors, and the metadata. */
static PyObject *load_safetensors(smi_py_call *call, sm_device *device, const char *path) {
    sm_safetensors *file;
    smi_py_block(call);
    if (!smi_py_succeeded(smi_py_unblock(call, sm_safetensors_load(device, path, &file))))
        return NULL;
    const char *name;
    PyObject *tensors = PyList_New(0);
    for (size_t i = 0; tensors && (name = sm_safetensors_name(file, i)); i++)
        smi_py_append(&tensors,
                      Py_BuildValue("sN", name, smi_py_wrap(sm_safetensors_tensor(file, name))));
    PyObject *metadata = tensors ? PyList_New(0) : NULL;
    for (size_t i = 0; metadata && (name = sm_safetensors_key(file, i)); i++)
        smi_py_append(&metadata, Py_BuildValue("ss", name, sm_safetensors_metadata(file, name)));
    sm_safetensors_destroy(file);
    return Py_BuildValue("NN", tensors, metadata);
}

/* NULL, which the library refuses, unless the array is as long as the one it pairs with. */
#define PAIRED(n, other) (COUNT(n) == COUNT(other) ? SS(n) : NULL)

#define FUNCTIONS(X)                                                                               \
    X(safetensors_load, "vp", load_safetensors(&call, P(0), S(1)))                                 \
    X(safetensors_save, "pSTSS",                                                                   \
      STATUS(BLOCKING(sm_safetensors_save(S(0), COUNT(2), PAIRED(1, 2), TS(2), COUNT(3), SS(3),    \
                                          PAIRED(4, 3)))))                                         \
    X(npy_load, "vp", BLOCKING_TENSOR(sm_npy_load(P(0), S(1))))                                    \
    X(npy_save, "pt", STATUS(BLOCKING(sm_npy_save(S(0), T(1)))))

SMI_PY_TABLE(smi_py_file_functions, FUNCTIONS);
