sources += files(
  'custom.c',
  'elementwise.c',
  'masks.c',
  'parts.c',
  'reverse.c',
  'structural.c',
  'tape.c',
)
