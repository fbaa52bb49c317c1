# The examples use the public API only, and link the shared library as any program would.
example_support = static_library(
  'example_support',
  'classifier.c',
  'support/checkpoint.c',
  'support/cli.c',
  'support/fashion_mnist.c',
  'support/report.c',
  'support/text.c',
  dependencies: [stepmark_dep, zlib, libm],
)

foreach name : ['cnn', 'gpt', 'mlp']
  executable(name, name + '.c', link_with: example_support, dependencies: [stepmark_dep, libm])
endforeach

executable('toy-train', 'backend/toy.c', 'backend/train.c', dependencies: [stepmark_dep, libm])
executable(
  'formulas',
  'language/language.c',
  'language/main.c',
  link_with: example_support,
  dependencies: stepmark_dep,
)

if mpi.found()
  executable(
    'data_parallel',
    'data_parallel.c',
    link_with: example_support,
    dependencies: [stepmark_mpi_dep, libm],
  )
endif
