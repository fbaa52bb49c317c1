vulkan_tests = executable(
  'stepmark-vulkan-tests',
  'adapter_test.c',
  'faults_test.c',
  'kernels_test.c',
  'pair.c',
  'pipelines_test.c',
  'runtime_test.c',
  'training_test.c',
  objects: tests.extract_objects('sanitizer_options.c', 'support/fenced.c', 'support/runner.c', 'tensor/files/folder.c'),
  c_args: '-O1',
  link_with: [test_support, stepmark.get_static_lib()],
  dependencies: [criterion, test_heap, library_dependencies],
  include_directories: private_include,
)

# Each part runs twice: as the device is, and with staging and the least limits of any device. A
# driver compiles every kernel, so the random tests take few seeds, and other ones in each mode.
cases = [
  'cache_key', 'clipping', 'constants', 'custom_op', 'depth', 'donation', 'effects', 'failure',
  'gradient', 'gradient_rules', 'growth', 'optimizer', 'random', 'rebinding', 'replay',
  'speculation', 'step', 'threads', 'windows', 'moving_windows',
]
parts = {
  'backend': [vulkan_tests, '*', 1],
  'conformance': [tests, 'conformance/*', 1],
  'cases': [tests, '@(@0@)/*'.format('|'.join(cases)), 1],
  'graphs': [tests, 'random_graphs/agree*', 16],
  'programs': [tests, 'random_programs/*', 32],
}
foreach suffix, minimal : {'': 0, '-minimal': 1}
  foreach name, part : parts
    test(
      'vulkan-' + name + suffix,
      find_program('python3'),
      args: ['-B', files('run.py'), part[0], part[1]],
      env: {
        'STEPMARK_VULKAN_MINIMAL': minimal.to_string(),
        'STEPMARK_TEST_SEEDS': part[2].to_string(),
        'STEPMARK_TEST_FIRST_SEED': (1 + minimal * part[2]).to_string(),
      },
      protocol: 'tap',
      # A build with sanitizers runs only the back end's own tests, once.
      suite: name + suffix == 'backend' ? 'vulkan' : ['vulkan', 'release'],
      timeout: 900,
    )
  endforeach
endforeach
