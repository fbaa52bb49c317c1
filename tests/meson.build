# The tests link the static library, so that they can reach each layer's own interface.
test_sources = files(
  'base/disk_cache_test.c',
  'base/os_test.c',
  'base/thread_pool_test.c',
  'conformance/array.c',
  'conformance/cases.c',
  'conformance/conformance_test.c',
  'conformance/coverage_test.c',
  'device_arena/api/borrowing_test.c',
  'device_arena/api/handles_test.c',
  'device_arena/api/mapping_test.c',
  'device_arena/api/node_test.c',
  'device_arena/api/replay_test.c',
  'device_arena/api/reports_test.c',
  'device_arena/runtime/capabilities_test.c',
  'device_arena/runtime/compiling_test.c',
  'device_arena/runtime/donation_test.c',
  'device_arena/runtime/failure_test.c',
  'device_arena/runtime/faults_test.c',
  'device_arena/runtime/interrupt_test.c',
  'device_arena/runtime/memory_test.c',
  'device_arena/runtime/profile/inspection_test.c',
  'device_arena/runtime/profile/profile_test.c',
  'device_arena/runtime/queue_test.c',
  'device_arena/runtime/rebinding_test.c',
  'device_arena/threads_test.c',
  'device_arena/trace/effects_test.c',
  'device_arena/trace/pacer_test.c',
  'device_arena/trace/speculation_test.c',
  'device_arena/trace/step_test.c',
  'ir/difference_test.c',
  'ir/graph_test.c',
  'ir/text_test.c',
  'ir/tuple_test.c',
  'lower/backend/backend_test.c',
  'lower/backend/decompose_test.c',
  'lower/compiler/box_test.c',
  'lower/compiler/bundle_test.c',
  'lower/compiler/check_test.c',
  'lower/compiler/commands_test.c',
  'lower/compiler/constants_test.c',
  'lower/compiler/fusion_test.c',
  'lower/compiler/manual_test.c',
  'lower/compiler/simplify_test.c',
  'lower/compiler/window_test.c',
  'lower/cpu/backend_test.c',
  'lower/cpu/contraction/attention_test.c',
  'lower/cpu/contraction/convolution_test.c',
  'lower/cpu/contraction/harness.c',
  'lower/cpu/contraction/matmul_test.c',
  'lower/cpu/contraction/wide_tiles_test.c',
  'lower/cpu/elementwise_test.c',
  'lower/cpu/native/graphs_test.c',
  'lower/cpu/native/tier_test.c',
  'lower/cpu/program_size_test.c',
  'lower/cpu/tile_test.c',
  'lower/lowered.c',
  'lower/ref/backend_test.c',
  'lower/ref/element_test.c',
  'properties/attributes_test.c',
  'properties/graphs_test.c',
  'properties/operands.c',
  'properties/programs_test.c',
  'properties/steps.c',
  'support/fenced.c',
  'support/runner.c',
  'support/wrapped.c',
  'tensor/apply_test.c',
  'tensor/custom_op_test.c',
  'tensor/files/folder.c',
  'tensor/files/npy_test.c',
  'tensor/files/safetensors_test.c',
  'tensor/files/writer_test.c',
  'tensor/float_mode_test.c',
  'tensor/gradient/differences.c',
  'tensor/gradient/graphs_test.c',
  'tensor/gradient/long_steps_test.c',
  'tensor/gradient/masks_test.c',
  'tensor/gradient/reverse_test.c',
  'tensor/gradient/rules_test.c',
  'tensor/gradient/tangles.c',
  'tensor/gradient/wholeness_test.c',
  'tensor/nested_test.c',
  'tensor/nn/attention_test.c',
  'tensor/nn/derivatives_test.c',
  'tensor/nn/empty_test.c',
  'tensor/nn/structure_test.c',
  'tensor/ops/structure_test.c',
  'tensor/ops/window_test.c',
  'tensor/optimizer/batch_test.c',
  'tensor/optimizer/optimizer_test.c',
  'tensor/options_test.c',
  'tensor/random/draw_test.c',
)

# No test writes to the user's cache folder.
add_test_setup('default', is_default: true, env: {'STEPMARK_CACHE_MIB': '0'})

test_support = static_library(
  'test-support',
  'support/support.c',
  dependencies: dependency('criterion'),
  include_directories: private_include,
)

# A program with this dependency allocates through support/heap.c.
heap_wraps = []
foreach name : ['calloc', 'free', 'malloc', 'mmap64', 'munmap', 'posix_memalign', 'realloc']
  heap_wraps += '-Wl,--wrap=' + name
endforeach
test_heap = declare_dependency(
  link_whole: static_library('test-heap', 'support/heap.c', include_directories: private_include),
  link_args: heap_wraps,
)

tests = executable(
  'stepmark-tests',
  'sanitizer_options.c',
  'settings.c',
  test_sources,
  # One test emulates wide vectors, none of which crosses a call.
  c_args: ['-O1', '-Wno-psabi', '-DTEST_SOURCE_ROOT="@0@"'.format(meson.project_source_root())],
  link_with: test_support,
  # A back end that the tests load must find the whole API here, and not in a second copy.
  link_whole: stepmark.get_static_lib(),
  export_dynamic: true,
  dependencies: [criterion, test_heap, library_dependencies],
  include_directories: private_include,
)
test('unit', tests, args: '--tap=/dev/stdout', protocol: 'tap', suite: 'unit', timeout: 900)

runtime_alone = executable(
  'runtime-alone',
  'device_arena/runtime/alone.c',
  objects: [stepmark.get_shared_lib().extract_objects(runtime_sources), simd_objects],
  dependencies: library_dependencies,
  include_directories: private_include,
)
test('runtime-alone', runtime_alone, protocol: 'tap', suite: 'unit')

random_graphs = declare_dependency(
  link_with: static_library(
    'random-graphs',
    objects: tests.extract_objects(
      'properties/operands.c',
      'properties/steps.c',
      'support/fenced.c',
      'support/runner.c',
    ),
    link_with: [test_support, stepmark.get_static_lib()],
  ),
  dependencies: [criterion, library_dependencies],
  include_directories: private_include,
)
executable('print-random-graphs', 'interop/print_random_graphs.c', dependencies: random_graphs)

subdir('fuzz')
subdir('lower/vulkan')
if mpi.found()
  subdir('mpi')
endif
subdir('safety')
subdir('system')
subdir('docs')
if get_option('python').enabled()
  subdir('python')
endif
