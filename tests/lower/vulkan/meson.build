vulkan_tests = executable(
  'stepmark-vulkan-tests',
  'faults_test.c',
  'kernels_test.c',
  'pair.c',
  'runtime_test.c',
  'training_test.c',
  objects: tests.extract_objects('sanitizer_options.c', 'support/runner.c', 'tensor/files/folder.c'),
  c_args: '-O1',
  link_with: [test_support, stepmark.get_static_lib()],
  dependencies: [criterion, library_dependencies],
  include_directories: private_include,
)
