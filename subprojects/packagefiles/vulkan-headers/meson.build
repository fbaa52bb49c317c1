project('vulkan-headers', 'c', version: '1.4.346', license: 'Apache-2.0 OR MIT')

vulkan_headers_dep = declare_dependency(
  include_directories: include_directories('include', is_system: true),
)
