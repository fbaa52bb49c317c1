sources += files('elementwise.c', 'isa.c')
simd_sources += files('simd.c')

# The headers that generated kernels embed too, so that they give the library's own bits.
embedded_math = files('vector_math.h', 'integer.h', 'philox.h')
