sources += files(
  'build.c',
  'build_structure.c',
  'dtype.c',
  'flatten.c',
  'graph.c',
  'node.c',
  'op.c',
  'origin.c',
  'print.c',
  'rules.c',
  'type.c',
  'verify.c',
)
