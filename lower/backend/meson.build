sources += files(
  'compilation.c',
  'custom.c',
  'decompose.c',
  'execution.c',
)
