sources += files(
  'adamw.c',
  'clip.c',
  'optimizer.c',
  'sgd.c',
  'step.c',
)
