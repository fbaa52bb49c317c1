sources += files(
  'compilation.c',
  'execution.c',
)

subdir('cpu')
subdir('ref')
