sources += files(
  'export.c',
  'handle.c',
  'timings.c',
)
