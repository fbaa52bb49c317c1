/* Loading and saving files. */
#include "binding.h"

#include <errno.h>

/* As smi_py_succeeded, but raises the OSError that `open` would, with errno and the file's name. */
static bool file_succeeded(sm_status status, const char *path) {
    int number = errno;
    if (status == SM_ERROR_IO && !PyErr_Occurred()) {
        PyObject *error = PyObject_CallFunction(PyExc_OSError, "isN", number, sm_error_message(),
                                                PyUnicode_DecodeFSDefault(path));
        if (error)
            PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_XDECREF(error);
    }
    return smi_py_succeeded(status);
}

static PyObject *load_npy(smi_py_call *call, sm_device *device, const char *path) {
    smi_py_block(call);
    sm_tensor loaded = sm_npy_load(device, path);
    sm_status status = smi_py_unblock(call, sm_size(loaded) < 0 ? sm_check(loaded) : SM_OK);
    return file_succeeded(status, path) ? smi_py_wrap(loaded) : NULL;
}

/* Two lists of pairs: the named tensors, and the metadata. */
static PyObject *load_safetensors(smi_py_call *call, sm_device *device, const char *path) {
    sm_safetensors *file;
    smi_py_block(call);
    if (!file_succeeded(smi_py_unblock(call, sm_safetensors_load(device, path, &file)), path))
        return NULL;
    const char *name;
    PyObject *tensors = PyList_New(0);
    for (size_t i = 0; tensors && (name = sm_safetensors_name(file, i)); i++)
        smi_py_append(&tensors,
                      Py_BuildValue("yN", name, smi_py_wrap(sm_safetensors_tensor(file, name))));
    PyObject *metadata = tensors ? PyList_New(0) : NULL;
    for (size_t i = 0; metadata && (name = sm_safetensors_key(file, i)); i++)
        smi_py_append(&metadata, Py_BuildValue("yy", name, sm_safetensors_metadata(file, name)));
    sm_safetensors_destroy(file);
    return Py_BuildValue("NN", tensors, metadata);
}

/* NULL, which the library refuses, unless the array is as long as the one it pairs with. */
#define PAIRED(n, other) (COUNT(n) == COUNT(other) ? SS(n) : NULL)

#define SAVE(path, ...) (file_succeeded(BLOCKING(__VA_ARGS__), path) ? Py_NewRef(Py_None) : NULL)

#define FUNCTIONS(X)                                                                               \
    X(safetensors_load, "vp", load_safetensors(&call, P(0), S(1)))                                 \
    X(safetensors_save, "pBTBB",                                                                   \
      SAVE(S(0), sm_safetensors_save(S(0), COUNT(2), PAIRED(1, 2), TS(2), COUNT(3), SS(3),         \
                                     PAIRED(4, 3))))                                               \
    X(npy_load, "vp", load_npy(&call, P(0), S(1)))                                                 \
    X(npy_save, "pt", SAVE(S(0), sm_npy_save(S(0), T(1))))                                         \
    X(profile_save, "fp", SAVE(S(1), sm_profile_save(P(0), S(1))))

SMI_PY_TABLE(smi_py_file_functions, FUNCTIONS);
