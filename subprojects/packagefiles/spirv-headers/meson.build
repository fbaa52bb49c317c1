project('spirv-headers', 'c', version: '1.3.239.0', license: 'MIT')

spirv_headers_dep = declare_dependency(
  include_directories: include_directories('include', is_system: true),
)
