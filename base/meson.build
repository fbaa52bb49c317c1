sources += files(
  'thread_pool.c',
)
