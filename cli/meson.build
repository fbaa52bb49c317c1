# The command uses the public API only.
executable(
  'stepmark',
  'stepmark.c',
  dependencies: stepmark_dep,
  install: true,
  install_rpath: get_option('prefix') / get_option('libdir'),
)
