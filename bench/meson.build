executable(
  'stepmark-bench',
  '../examples/support/cli.c',
  'data.c',
  'kernels.c',
  'stepmark_bench.c',
  'training.c',
  include_directories: include_directories('../examples'),
  dependencies: [stepmark_dep, libm],
)

executable(
  'matmul-sweep',
  '../examples/support/cli.c',
  'data.c',
  'matmul_sweep.c',
  include_directories: include_directories('../examples'),
  dependencies: [stepmark_dep, libm],
)
