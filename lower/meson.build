sources += files(
  'compilation.c',
  'decompose.c',
  'execution.c',
)

subdir('cpu')
subdir('ref')
