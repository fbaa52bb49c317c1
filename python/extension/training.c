/* Gradients and optimizers. */
#include "binding.h"

static uint64_t gradients_taken;
#define GRADIENT(...) (gradients_taken++, __VA_ARGS__)

static PyObject *wrap_aliases(size_t count, const sm_tensor *tensors) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        smi_py_append(&list, smi_py_wrap(smi_py_alias(tensors[i])));
    return list;
}

/* sm_grad is called with the GIL, so this has it. The rule gets handles of its own, which it may
 * keep, and returns a list with a Tensor or None for each input. */
static sm_status call_rule(void *rule, sm_tensor output, sm_tensor output_gradient, size_t count,
                           const sm_tensor *inputs, sm_tensor *gradients) {
    PyObject *outputs = wrap_aliases(2, (sm_tensor[]){output, output_gradient});
    PyObject *operands = outputs ? wrap_aliases(count, inputs) : NULL;
    PyObject *list = operands ? PyObject_CallFunctionObjArgs(rule, outputs, operands, NULL) : NULL;
    for (size_t i = 0; list && i < count && !PyErr_Occurred(); i++) {
        PyObject *item = PyList_GetItem(list, (Py_ssize_t)i);
        if (item && smi_py_unwrap(item, &gradients[i]))
            gradients[i] = smi_py_alias(gradients[i]);
        else if (item && item != Py_None)
            PyErr_Format(PyExc_TypeError, "a gradient rule gave %R; expected a Tensor or None",
                         Py_TYPE(item));
    }
    Py_XDECREF(list);
    Py_XDECREF(operands);
    Py_XDECREF(outputs);
    return PyErr_Occurred() ? SM_ERROR_GRADIENT : SM_OK;
}

/* A rule that is lasting is one that the package never lets go of. */
static PyObject *custom_gradient(sm_tensor value, size_t count, const sm_tensor *inputs,
                                 PyObject *rule, bool is_lasting) {
    if (is_lasting)
        return smi_py_wrap(sm_custom_gradient(value, count, inputs, call_rule, rule, NULL));
    sm_tensor result =
        sm_custom_gradient(value, count, inputs, call_rule, Py_NewRef(rule), smi_py_drop);
    if (sm_check(result) != SM_OK)
        Py_DECREF(rule);
    return smi_py_wrap(result);
}

static void destroy_optimizer(PyObject *capsule) {
    sm_optimizer_destroy(PyCapsule_GetPointer(capsule, SMI_PY_OPTIMIZER));
}

static PyObject *wrap_optimizer(sm_status status, sm_optimizer *const *optimizer) {
    if (!smi_py_succeeded(status))
        return NULL;
    PyObject *capsule = PyCapsule_New(*optimizer, SMI_PY_OPTIMIZER, destroy_optimizer);
    if (!capsule)
        sm_optimizer_destroy(*optimizer);
    return capsule;
}

static PyObject *create_sgd(size_t count, const sm_tensor *parameters,
                            const sm_sgd_options *options) {
    sm_optimizer *optimizer;
    return wrap_optimizer(sm_sgd_create(count, parameters, options, &optimizer), &optimizer);
}

static PyObject *create_adamw(size_t count, const sm_tensor *parameters,
                              const sm_adamw_options *options) {
    sm_optimizer *optimizer;
    return wrap_optimizer(sm_adamw_create(count, parameters, options, &optimizer), &optimizer);
}

/* `gradients` is a list with a Tensor or None for each parameter. */
static PyObject *optimizer_step(smi_py_call *call, sm_optimizer *optimizer, PyObject *gradients,
                                sm_tensor rate) {
    Py_ssize_t count = PyList_Size(gradients);
    sm_tensor *handles = count < 0 ? NULL : smi_py_room(call, (size_t)count);
    for (Py_ssize_t i = 0; handles && i < count; i++)
        if (!smi_py_unwrap(PyList_GetItem(gradients, i), &handles[i]))
            handles[i] = SM_NO_TENSOR;
    return handles ? STATUS(sm_optimizer_step(optimizer, (size_t)count, handles, rate)) : NULL;
}

/* Pairs of a name and the optimizer's own tensor. */
static PyObject *optimizer_state(const sm_optimizer *optimizer) {
    size_t count = sm_optimizer_state(optimizer, NULL, NULL, 0);
    const char **names = (const char **)PyMem_Calloc(count, sizeof *names);
    sm_tensor *tensors = PyMem_Calloc(count, sizeof *tensors);
    PyObject *list = names && tensors ? PyList_New(0) : NULL;
    if (list)
        sm_optimizer_state(optimizer, names, tensors, count);
    else
        PyErr_NoMemory();
    for (size_t i = 0; list && i < count; i++)
        smi_py_append(&list, Py_BuildValue("sN", names[i], smi_py_wrap_live(tensors[i])));
    PyMem_Free((void *)names);
    PyMem_Free(tensors);
    return list;
}

static PyObject *clip_grad_norm(size_t count, sm_tensor *gradients, double max_norm) {
    PyObject *norm = smi_py_wrap(sm_clip_grad_norm(count, gradients, max_norm));
    return norm ? Py_BuildValue("NN", smi_py_wrap_all(SM_OK, count, gradients), norm) : NULL;
}

#define NAMES .names = (COUNT(1) == COUNT(0) ? SS(1) : NULL)

#define FUNCTIONS(X)                                                                               \
    X(watch, "t", STATUS(sm_check(sm_watch(T(0)))))                                                \
    X(unwatch, "t", STATUS(sm_check(sm_unwatch(T(0)))))                                            \
    X(no_grad_begin, "", (sm_no_grad_begin(), STATUS(SM_OK)))                                      \
    X(no_grad_end, "", STATUS(sm_no_grad_end()))                                                   \
    X(grad, "tT", GRADIENT(RESULTS(sm_grad(T(0), COUNT(1), TS(1), ROOM(COUNT(1))))))               \
    X(vjp, "TTT",                                                                                  \
      GRADIENT(RESULTS(sm_vjp(COUNT(0), TS(0), COUNT(1) == COUNT(0) ? TS(1) : NULL, COUNT(2),      \
                              TS(2), ROOM(COUNT(2))))))                                            \
    X(gradients_taken, "", PyLong_FromUnsignedLongLong(gradients_taken))                           \
    X(custom_gradient, "tTOb", custom_gradient(T(0), COUNT(1), TS(1), OBJECT(2), B(3)))            \
    X(sgd_create, "TSrrb",                                                                         \
      create_sgd(COUNT(0), TS(0), OPTIONS(sm_sgd_options, R(2), R(3), B(4), NAMES)))               \
    X(adamw_create, "TSrrrr",                                                                      \
      create_adamw(COUNT(0), TS(0),                                                                \
                   OPTIONS(sm_adamw_options, .SM_SET(beta1, R(2)), .SM_SET(beta2, R(3)),           \
                           .SM_SET(epsilon, R(4)), .weight_decay = R(5), NAMES)))                  \
    X(optimizer_step, "zOt", optimizer_step(&call, P(0), OBJECT(1), T(2)))                         \
    X(optimizer_minimize, "zttr", GRADIENT(STATUS(sm_optimizer_minimize(P(0), T(1), T(2), R(3))))) \
    X(optimizer_load_state, "zST",                                                                 \
      STATUS(sm_optimizer_load_state(P(0), COUNT(1), SS(1), COUNT(1) == COUNT(2) ? TS(2) : NULL))) \
    X(optimizer_state, "z", optimizer_state(P(0)))                                                 \
    X(clip_grad_norm, "Tr", clip_grad_norm(COUNT(0), TS(0), R(1)))                                 \
    X(clip_grad_value, "Tr",                                                                       \
      smi_py_wrap_all(sm_clip_grad_value(COUNT(0), TS(0), R(1)), COUNT(0), TS(0)))

SMI_PY_TABLE(smi_py_training_functions, FUNCTIONS);
