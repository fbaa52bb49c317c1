sources += files(
  'attention.c',
  'custom.c',
  'elementwise.c',
  'masks.c',
  'nested.c',
  'parts.c',
  'reverse.c',
  'structural.c',
  'tape.c',
  'wholeness.c',
)
