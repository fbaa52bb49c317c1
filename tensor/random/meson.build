sources += files(
  'draw.c',
)
