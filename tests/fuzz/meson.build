# The libFuzzer targets, which scripts/fuzz runs. Without -Dfuzz they are listed but not built, so
# that clang-tidy sees them.
fuzz_targets = {
  'npy': ['npy.c'],
  'safetensors': ['safetensors.c'],
  'graph_text': ['graph_text.c', 'graph_mutator.c'],
  'calls': ['calls.c', 'script.c', 'script_ops.c'],
}

fuzz_support = static_library(
  'fuzz-support',
  'fuzz.c',
  objects: tests.extract_objects('sanitizer_options.c', 'settings.c'),
  include_directories: private_include,
  build_by_default: false,
)

fuzz_programs = [
  executable(
    'write-seeds',
    'write_seeds.c',
    dependencies: random_graphs,
    include_directories: private_include,
    build_by_default: false,
  ),
]
foreach name, target_sources : fuzz_targets
  fuzz_programs += executable(
    name,
    target_sources,
    c_args: get_option('fuzz') ? '-fsanitize=fuzzer' : [],
    link_args: '-fsanitize=fuzzer',
    link_whole: fuzz_support,
    link_with: stepmark.get_static_lib(),
    dependencies: [test_heap, library_dependencies],
    include_directories: private_include,
    build_by_default: false,
  )
endforeach
alias_target('fuzzers', fuzz_programs)
