/* The elementwise ops whose operands may be Python numbers, and the operators among them. */
#ifndef SMI_PYTHON_ELEMENTWISE_H
#define SMI_PYTHON_ELEMENTWISE_H

#include "binding.h"

typedef sm_tensor smi_py_binary_op(sm_tensor a, sm_tensor b);

/* NotImplemented unless one operand is a tensor and the other is of a kind that can join it. */
PyObject *smi_py_binary(smi_py_binary_op *op, PyObject *a, PyObject *b);

/* The same for a function, which raises TypeError instead. */
PyObject *smi_py_binary_function(const char *name, smi_py_binary_op *op, PyObject *const *objects,
                                 Py_ssize_t count);

/* A Tensor of a number or a foreign array, as an operand beside `partner`; or NotImplemented. */
PyObject *smi_py_operand(PyObject *value, PyObject *partner);

/* Converts a foreign array: the package's function of that array and the partner. */
extern PyObject *smi_py_convert_foreign;

/* A number takes its partner's dtype, unless it is of a higher kind: bool, integer, float. */
sm_dtype smi_py_weak_dtype(PyObject *number, sm_dtype partner);

/* A Tensor of rank 0 from a Python bool, int or float. */
PyObject *smi_py_scalar(sm_device *device, sm_dtype dtype, PyObject *number);

#endif
