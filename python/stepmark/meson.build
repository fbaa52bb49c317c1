# The build folder gets a whole package too, so that PYTHONPATH=build/python imports it.
package_files = [
  '__init__.py',
  '_annotations.py',
  '_capture.py',
  '_core.pyi',
  '_creation.py',
  '_derived.py',
  '_devices.py',
  '_dtypes.py',
  '_exchange.py',
  '_export.py',
  '_files.py',
  '_functional.py',
  '_gradient.py',
  '_graph.py',
  '_indexing.py',
  '_inspection.py',
  '_layers.py',
  '_manipulation.py',
  '_module.py',
  '_mpi.pyi',
  '_nested.py',
  '_nn_ops.pyi',
  '_ops.pyi',
  '_profile.py',
  '_reduction.py',
  '_reentry.py',
  '_replay.py',
  '_replay_capture.py',
  '_replay_code.py',
  '_replay_guards.py',
  '_replay_inputs.py',
  '_replay_tape.py',
  '_steps.py',
  '_tensor.py',
  '_trees.py',
  'mpi.py',
  'nn.py',
  'optim.py',
  'py.typed',
  'random.py',
]
copy = find_program('cp')
built = []
foreach name : package_files
  built += custom_target(
    input: name,
    output: name,
    command: [copy, '@INPUT@', '@OUTPUT@'],
    build_by_default: true,
  )
endforeach
interpreter.install_sources(package_files, subdir: 'stepmark', pure: false)

if meson.version().version_compare('>= 1.3')
  limited_api = {'limited_api': '3.11'}
else
  limited_api = {'c_args': '-DPy_LIMITED_API=0x030b0000'}
endif
# The library is linked in and bound to itself, so the package needs no libstepmark and meets no
# other. Its functions are exported for _mpi.
built += interpreter.extension_module(
  '_core',
  extension_sources,
  dependencies: [python_headers, dlpack, library_dependencies],
  include_directories: [public_include, extension_include],
  link_whole: stepmark.get_static_lib(),
  link_args: cc.get_supported_link_arguments('-Wl,-Bsymbolic'),
  gnu_symbol_visibility: 'hidden',
  subdir: 'stepmark',
  install: true,
  install_tag: 'python-runtime',
  kwargs: limited_api,
)
if mpi.found()
  built += interpreter.extension_module(
    '_mpi',
    '../extension/mpi.c',
    mpi_sources,
    os_sources,
    dependencies: [python_headers, mpi, libm, libdl, dependency('threads')],
    include_directories: [private_include, mpi_include],
    gnu_symbol_visibility: 'hidden',
    subdir: 'stepmark',
    install: true,
    kwargs: limited_api,
  )
endif
alias_target('python-package', built)
