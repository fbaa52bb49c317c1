sources += files(
  'custom.c',
  'elementwise.c',
  'reverse.c',
  'structural.c',
  'tape.c',
)
