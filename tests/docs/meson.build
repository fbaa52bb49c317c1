# The README and the manual: their links, names and code samples.
doc_tests = {'pages': python, 'c_samples': python}
if get_option('python').enabled()
  doc_tests += {'python_samples': interpreter}
endif

doc_modules = [
  meson.current_source_dir(),
  system_environment['PYTHONPATH'],
  meson.project_build_root() / 'python',
]
foreach name, program : doc_tests
  test(
    name,
    program,
    args: ['-B', tap, 'test_' + name],
    env: system_environment + {'PYTHONPATH': ':'.join(doc_modules)},
    protocol: 'tap',
    suite: ['release', 'docs'],
    timeout: 900,
  )
endforeach
