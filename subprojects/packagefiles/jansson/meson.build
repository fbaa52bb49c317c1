# Builds Jansson as a private part of whatever links it: static, hidden and not installed.
project('jansson', 'c', version: '2.14.1', license: 'MIT', default_options: ['werror=false'])

subdir('src')

jansson_dep = declare_dependency(
  link_with: jansson,
  include_directories: include_directories('src', is_system: true),
)
