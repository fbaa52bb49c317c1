sources += files(
  'isa.c',
)

simd_sources += files(
)
