sources += files(
  'counters.c',
  'environment.c',
  'error.c',
  'memory.c',
  'scratch.c',
  'text.c',
  'thread_pool.c',
  'vector.c',
  'version.c',
)
