# Tests that take resources away from the library, or count them. The linker sends these calls of the
# static library through interposer.c, which is why they are a program of their own.
wraps = []
foreach name : ['fsync', 'linkat', 'pthread_create', 'renameat', 'write']
  wraps += '-Wl,--wrap=' + name
endforeach

# Someone's plug-in, with the static library inside.
plugin = shared_module('plugin', link_whole: stepmark.get_static_lib())
shared = stepmark.get_shared_lib()

safety_tests = executable(
  'stepmark-safety-tests',
  'allocation_test.c',
  'endurance_test.c',
  'environment_test.c',
  'interposer.c',
  'kill_test.c',
  'large_test.c',
  'limits_test.c',
  'process_test.c',
  'sweep.c',
  'vulkan_refusals.c',
  objects: tests.extract_objects(
    'sanitizer_options.c',
    'settings.c',
    'support/wrapped.c',
    'tensor/files/folder.c',
  ),
  c_args: [
    '-O1',
    '-DTEST_SHARED_LIBRARY="@0@"'.format(shared.full_path()),
    '-DTEST_PLUGIN="@0@"'.format(plugin.full_path()),
  ],
  link_args: wraps,
  link_depends: [plugin, shared],
  link_with: [test_support, stepmark.get_static_lib()],
  dependencies: [criterion, test_heap, library_dependencies],
  include_directories: private_include,
)
test('safety', safety_tests, args: '--tap=/dev/stdout', protocol: 'tap', suite: 'safety', timeout: 900)
