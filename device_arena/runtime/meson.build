sources += files(
  'bind.c',
  'cache.c',
  'executor.c',
  'failure.c',
  'pool.c',
  'profile/chrome.c',
  'profile/environment.c',
  'profile/inspection.c',
  'profile/recording.c',
  'profile/summary.c',
  'program.c',
  'queue.c',
  'run.c',
  'runtime.c',
  'target.c',
  'value.c',
)

# All that it takes to run a graph. A test links these alone.
runtime_sources = sources
