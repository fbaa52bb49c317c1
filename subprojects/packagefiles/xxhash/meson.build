# Builds xxHash as a private part of whatever links it: static, hidden and not installed.
project('xxhash', 'c', version: '0.8.3', license: 'BSD-2-Clause', default_options: ['werror=false'])

xxhash = static_library('xxhash', 'xxhash.c', gnu_symbol_visibility: 'hidden', pic: true)

xxhash_dep = declare_dependency(
  link_with: xxhash,
  include_directories: include_directories('.', is_system: true),
)
