sources += files(
  'custom.c',
  'elementwise.c',
  'parts.c',
  'reverse.c',
  'structural.c',
  'tape.c',
)
