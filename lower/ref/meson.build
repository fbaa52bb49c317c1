sources += files(
  'backend.c',
  'composite.c',
  'element.c',
  'evaluate.c',
  'fold.c',
  'move.c',
  'program.c',
)
