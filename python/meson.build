interpreter = import('python').find_installation(get_option('interpreter'))
if interpreter.language_version().version_compare('< 3.11')
  error('The Python package needs Python 3.11 or later')
endif
python_headers = interpreter.dependency().as_system()

extension_sources = files(
  'extension/annotations.c',
  'extension/arguments.c',
  'extension/capture.c',
  'extension/dlpack.c',
  'extension/elementwise.c',
  'extension/files.c',
  'extension/gil.c',
  'extension/graphs.c',
  'extension/memory.c',
  'extension/module.c',
  'extension/ops.c',
  'extension/profile.c',
  'extension/results.c',
  'extension/steps.c',
  'extension/tensor.c',
  'extension/training.c',
)
extension_sources += custom_target(
  input: ['bind_ops.py', 'stepmark/_ops.pyi', 'stepmark/_nn_ops.pyi'],
  output: 'listed.c',
  command: [interpreter, '@INPUT0@', '@OUTPUT@', '@INPUT1@', '@INPUT2@'],
)
extension_include = include_directories('extension')
subdir('stepmark')
