sources += files(
  'backend.c',
  'kernels/attention.c',
  'kernels/contraction.c',
  'kernels/matrix.c',
  'kernels/point.c',
  'kernels/product.c',
  'kernels/recipe.c',
  'kernels/rows.c',
  'kernels/scan.c',
  'kernels/scatter.c',
  'kernels/sort.c',
  'kernels/team.c',
  'kernels/tile.c',
  'runtime/adapter.c',
  'runtime/compile.c',
  'runtime/device.c',
  'runtime/driver.c',
  'runtime/execute.c',
  'runtime/gpu.c',
  'runtime/hazards.c',
  'runtime/heap.c',
  'runtime/host_calls.c',
  'runtime/pipelines.c',
  'runtime/probe.c',
  'runtime/timing.c',
  'spirv/array.c',
  'spirv/convert.c',
  'spirv/elementwise.c',
  'spirv/exact.c',
  'spirv/exponential.c',
  'spirv/module.c',
  'spirv/real.c',
  'spirv/shader.c',
  'spirv/storage.c',
  'spirv/term.c',
  'spirv/trigonometry.c',
)

# Headers only: the loader is opened at run time.
foreach name, header : {
  'vulkan-headers': ['vulkan/vulkan_core.h', 'VK_API_VERSION_1_3'],
  'spirv-headers': ['spirv/unified1/spirv.h', 'SpvCapabilityPhysicalStorageBufferAddresses'],
}
  wrapped = get_option('wrap_mode') == 'forcefallback' or name in get_option('force_fallback_for')
  if wrapped or not cc.has_header_symbol(header[0], header[1])
    library_dependencies += dependency(name)
  endif
endforeach
if not cc.has_function('dlopen')
  library_dependencies += cc.find_library('dl')
endif
