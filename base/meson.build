os_sources = files('os/cgroup.c', 'os/files.c', 'os/pages.c', 'os/processes.c', 'os/threads.c')

sources += os_sources
sources += files(
  'counters.c',
  'disk_cache.c',
  'environment.c',
  'error.c',
  'file.c',
  'events.c',
  'index_table.c',
  'memory.c',
  'process.c',
  'registry.c',
  'scratch.c',
  'sized.c',
  'text.c',
  'thread_pool.c',
  'tracer.c',
  'vector.c',
  'version.c',
)
