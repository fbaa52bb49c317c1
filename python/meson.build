interpreter = import('python').find_installation(get_option('interpreter'))
if interpreter.language_version().version_compare('< 3.11')
  error('The Python package needs Python 3.11 or later')
endif
python_headers = interpreter.dependency().as_system()

# DLPack's makers publish its header for Python in apache-tvm-ffi, which pip fetches for a build.
dlpack_package = run_command(
  interpreter,
  '-c',
  'import importlib.metadata as m; print(m.distribution("apache-tvm-ffi").locate_file("tvm_ffi"))',
  check: false,
)
if cc.has_header_symbol('dlpack/dlpack.h', 'DLPACK_MAJOR_VERSION')
  dlpack = declare_dependency()
elif dlpack_package.returncode() == 0
  dlpack = declare_dependency(
    compile_args: ['-isystem', dlpack_package.stdout().strip() / 'include'],
  )
else
  dlpack = dependency('dlpack', version: '>= 1.0')
endif

extension_sources = files(
  'extension/annotations.c',
  'extension/arguments.c',
  'extension/capture.c',
  'extension/dlpack.c',
  'extension/elementwise.c',
  'extension/entry.c',
  'extension/files.c',
  'extension/gil.c',
  'extension/graphs.c',
  'extension/indexing.c',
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
