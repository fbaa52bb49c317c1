# The program that tests/system/test_mpi.py starts on several ranks.
executable(
  'mpi-scenarios',
  'collectives.c',
  'job.c',
  'training.c',
  dependencies: [stepmark_mpi_dep, libm],
)
