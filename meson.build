project(
  'stepmark',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=release'],
)

cc = meson.get_compiler('c')

# Every node rounds to its dtype, so the compiler must never fuse a product into a sum.
add_project_arguments(
  '-D_GNU_SOURCE',
  '-ffp-contract=off',
  '-fno-math-errno',
  cc.get_supported_arguments(
    '-Werror=switch',
    '-Wshadow',
    '-Wvla',
    '-Wstrict-prototypes',
    '-Wmissing-prototypes',
    '-Wno-missing-field-initializers',
  ),
  language: 'c',
)

# uthash has no pkg-config file.
wrap_uthash = (
  get_option('wrap_mode') == 'forcefallback' or 'uthash' in get_option('force_fallback_for')
)
if not wrap_uthash and cc.has_header('uthash.h')
  uthash = declare_dependency()
else
  uthash = dependency('uthash')
endif
libm = cc.find_library('m', required: false)
libdl = cc.find_library('dl', required: false)
xxhash = dependency('libxxhash', version: '>= 0.8')
jansson = dependency('jansson', version: '>= 2.12')
library_dependencies = [
  libm,
  dependency('threads'),
  libdl,
  xxhash,
  jansson,
  uthash,
]

public_include = include_directories('include')
private_include = include_directories('.', 'include')

# Each layer adds to these. The SIMD sources are built once for each instruction set.
sources = []
simd_sources = []
subdir('base')
subdir('ir')
subdir('lower')
subdir('device_arena')
subdir('tensor')

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mf16c']
  instruction_sets += {
    'avx2': avx2,
    'avx512': avx2 + ['-mavx512f', '-mavx512vl', '-mavx512bw', '-mavx512dq'],
  }
elif host_machine.cpu_family() == 'aarch64'
  # gcc's early scheduling makes the matrix product's register tile spill.
  instruction_sets += {'neon': cc.get_supported_arguments('-fno-schedule-insns')}
endif

# A short loop that straddles two cache lines can take half as long again, and which ones do would
# change with every edit elsewhere.
aligned_loops = cc.get_supported_arguments('-falign-loops=32')

simd_objects = []
if simd_sources.length() > 0
  foreach isa, flags : instruction_sets
    simd_objects += static_library(
      'simd_' + isa,
      simd_sources,
      c_args: flags + aligned_loops + ['-DSMI_ISA=' + isa, '-DSMI_ISA_IS_' + isa.to_upper()],
      include_directories: private_include,
      gnu_symbol_visibility: 'hidden',
      pic: true,
    ).extract_all_objects(recursive: false)
  endforeach
endif

# Branches alone are counted, and not those of the SIMD routines, so that the tests can share the
# fuzzers' build at little cost.
fuzzer_coverage = get_option('fuzz') ? ['-fsanitize-coverage=inline-8bit-counters,pc-table'] : []

stepmark = both_libraries(
  'stepmark',
  sources,
  objects: simd_objects,
  c_args: ['-DSMI_VERSION="@0@"'.format(meson.project_version()), fuzzer_coverage],
  dependencies: library_dependencies,
  include_directories: private_include,
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true,
)

stepmark_dep = declare_dependency(link_with: stepmark, include_directories: public_include)
meson.override_dependency('stepmark', stepmark_dep)
subdir('packaging')

# The library needs none of what follows.
zlib = dependency('zlib', required: get_option('examples').disable_auto_if(meson.is_subproject()))
criterion = dependency(
  'criterion',
  required: get_option('tests').disable_auto_if(meson.is_subproject()),
)
mpi = dependency(
  'mpi',
  language: 'c',
  include_type: 'system',
  required: get_option('mpi').disable_auto_if(meson.is_subproject()),
)
build_bench = get_option('bench').disable_auto_if(meson.is_subproject()).allowed()

if not meson.is_subproject()
  subdir('cli')
endif
if mpi.found()
  subdir('mpi')
endif
if zlib.found()
  subdir('examples')
endif
if build_bench
  subdir('bench')
endif
if get_option('python').enabled()
  subdir('python')
endif
if criterion.found()
  subdir('tests')
endif

summary(
  {'mpi': mpi.found(), 'tests': criterion.found(), 'examples': zlib.found(), 'bench': build_bench},
  bool_yn: true,
)
