# How other builds find an installed Stepmark: the headers, pkg-config's file and CMake's.
install_subdir('../include/stepmark', install_dir: get_option('includedir'))
import('pkgconfig').generate(stepmark, description: 'Lazy tensor IR and graph capture')

# A dependency that came from a wrap is inside the static library.
linked_apart = []
foreach name, found : {'xxhash': xxhash, 'jansson': jansson}
  if found.type_name() != 'internal'
    linked_apart += name
  endif
endforeach

foreach name : ['stepmark-config.cmake', 'stepmark-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'VERSION': meson.project_version(),
      'LIBDIR': get_option('prefix') / get_option('libdir'),
      'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
      'POINTER_BYTES': cc.sizeof('void *'),
      'LINKED_APART': ' '.join(linked_apart),
    },
    install_dir: get_option('libdir') / 'cmake/stepmark',
    install_tag: 'devel',
  )
endforeach
