# A library of its own, on the public API alone, so that the core never links MPI. It has its
# own copy of base/os/.
mpi_include = include_directories('include')
mpi_sources = files(
  'buckets.c',
  'channel.c',
  'collectives.c',
  'cores.c',
  'exchange.c',
  'group.c',
  'message.c',
  'pace.c',
  'request.c',
)

stepmark_mpi = shared_library(
  'stepmark-mpi',
  mpi_sources,
  os_sources,
  dependencies: [stepmark_dep, mpi, libm, libdl, dependency('threads')],
  include_directories: [mpi_include, private_include],
  gnu_symbol_visibility: 'hidden',
  # The core keeps the ops that it registers.
  link_args: cc.get_supported_link_arguments('-Wl,-z,nodelete'),
  version: meson.project_version(),
  install: true,
)

stepmark_mpi_dep = declare_dependency(
  link_with: stepmark_mpi,
  dependencies: [stepmark_dep, mpi],
  include_directories: mpi_include,
)
meson.override_dependency('stepmark-mpi', stepmark_mpi_dep)

install_headers('include/stepmark/mpi.h', subdir: 'stepmark')
import('pkgconfig').generate(
  stepmark_mpi,
  description: 'Data-parallel training for Stepmark, over MPI',
  libraries: [stepmark, mpi],
)
