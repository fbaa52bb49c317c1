/* A back end named "toy", written against the installed headers alone. */
#ifndef EXAMPLES_BACKEND_TOY_H
#define EXAMPLES_BACKEND_TOY_H

#include <stepmark/core.h>

/* Registers it. The test runner looks for this name in a shared object; see docs/backends.md. */
SM_API sm_status stepmark_register_backend(void);

#endif
