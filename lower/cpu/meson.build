sources += files(
  'argsort.c',
  'elementwise.c',
  'fold.c',
  'isa.c',
  'scan.c',
  'scatter.c',
  'tile/compile.c',
  'tile/epilogue.c',
  'tile/layout.c',
  'tile/loop.c',
  'tile/places.c',
  'tile/walk.c',
  'tile/worker.c',
)

simd_sources += files(
  'simd/copy.c',
  'simd/elementwise.c',
  'simd/fold.c',
)
