sources += files(
  'backend.c',
  'compilation.c',
  'custom.c',
  'decompose.c',
  'execution.c',
  'listing.c',
)
