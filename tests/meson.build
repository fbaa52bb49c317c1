# The tests link the static library, so that they can reach each layer's own interface.
test_sources = files(
)

tests = executable(
  'stepmark-tests',
  test_sources,
  c_args: '-O1',
  link_with: stepmark.get_static_lib(),
  dependencies: [criterion, library_dependencies],
  include_directories: private_include,
)
test('unit', tests, args: '--tap=/dev/stdout', protocol: 'tap', suite: 'unit', timeout: 900)
