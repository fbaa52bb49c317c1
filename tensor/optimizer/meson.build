sources += files(
  'adamw.c',
  'batch.c',
  'clip.c',
  'optimizer.c',
  'sgd.c',
  'step.c',
)
