sources += files(
  'apply.c',
  'custom_op.c',
  'nested.c',
  'options.c',
  'scalar.c',
)

subdir('files')
subdir('gradient')
subdir('nn')
subdir('ops')
subdir('optimizer')
subdir('random')
