executable(
  'stepmark-bench',
  '../examples/support/cli.c',
  'awkward.c',
  'data.c',
  'kernels.c',
  'median.c',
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
  'median.c',
  include_directories: include_directories('../examples'),
  dependencies: [stepmark_dep, libm],
)

executable(
  'machine-limits',
  '../examples/support/cli.c',
  'machine_limits.c',
  c_args: meson.get_compiler('c').get_supported_arguments('-O3', '-march=native', '-ffp-contract=fast'),
  include_directories: include_directories('../examples'),
  dependencies: [stepmark_dep, libm, dependency('threads')],
)
if mpi.found()
  executable(
    'stepmark-bench-mpi',
    '../examples/support/cli.c',
    'data.c',
    'data_parallel.c',
    'kernels.c',
    'median.c',
    'training.c',
    include_directories: include_directories('../examples'),
    dependencies: [stepmark_mpi_dep, libm],
  )
endif
