sources += files(
  'options.c',
)

subdir('gradient')
subdir('nn')
subdir('ops')
subdir('optimizer')
subdir('random')
