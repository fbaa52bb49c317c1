# Tests of the project as its users meet it: headers, symbols, the installed tree and the programs.
# Those in the suite "release" need a build without sanitizers.
executable('print-hashes', 'print_hashes.c', dependencies: stepmark_dep)
executable('print-graph', 'print_graph.c', dependencies: stepmark_dep)

contention = executable('contention', 'contention.c', dependencies: [stepmark_dep, dependency('threads')])
test('contention', contention, protocol: 'tap', suite: 'threads', timeout: 900)

system_tests = {
  'abi': 'release',
  'command': 'programs',
  'backend': 'release',
  'headers': 'release',
  'hashes': 'release',
  'install': 'release',
  'layers': 'release',
  'portability': 'release',
  'subproject': 'release',
  'limits': 'release',
  'symbols': 'release',
  'tally': 'release',
}
if zlib.found()
  system_tests += {'formulas': 'programs'}
  system_tests += {'classifiers': 'programs', 'demo': 'release', 'gpt': 'programs'}
endif
if mpi.found()
  system_tests += {'mpi': 'release'}
endif
if build_bench
  system_tests += {'bench': 'release'}
endif

python = find_program('python3')
tap = files('tap.py')
system_environment = {
  'STEPMARK_BUILD': meson.project_build_root(),
  'PYTHONPATH': meson.project_source_root() / 'scripts/api',
}
foreach name, suite : system_tests
  test(
    name,
    python,
    args: ['-B', tap, 'test_' + name],
    env: system_environment,
    protocol: 'tap',
    suite: suite,
    timeout: 900,
  )
endforeach
