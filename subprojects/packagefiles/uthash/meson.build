# uthash is headers only.
project('uthash', 'c', version: '2.4.0', license: 'BSD-1-Clause')

uthash_dep = declare_dependency(include_directories: include_directories('src', is_system: true))
