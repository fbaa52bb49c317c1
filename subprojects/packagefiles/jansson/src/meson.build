cc = meson.get_compiler('c')

# Stepmark itself needs POSIX and a compiler with GCC's atomics, so neither is probed for.
configure_file(
  input: 'jansson_config.h.in',
  output: 'jansson_config.h',
  configuration: {
    'json_inline': 'inline',
    'json_have_long_long': 1,
    'json_have_localeconv': 1,
    'json_have_atomic_builtins': 1,
    'json_have_sync_builtins': 1,
    'var': 'variable', # named in one of the template's comments
  },
)

# Without dtoa.c, which only shortens printed reals, every version has the same sources.
features = configuration_data({'USE_URANDOM': 1, 'DTOA_ENABLED': 0, 'HAVE_ATOMIC_BUILTINS': 1})
foreach function : ['close', 'getpid', 'gettimeofday', 'open', 'read', 'sched_yield']
  features.set('HAVE_' + function.to_upper(), 1)
endforeach
foreach header : [
  'endian.h',
  'fcntl.h',
  'sched.h',
  'stdint.h',
  'sys/param.h',
  'sys/stat.h',
  'sys/time.h',
  'sys/types.h',
  'unistd.h',
]
  if cc.has_header(header)
    features.set('HAVE_' + header.underscorify().to_upper(), 1)
  endif
endforeach
configure_file(output: 'jansson_private_config.h', configuration: features)

jansson = static_library(
  'jansson',
  'dump.c',
  'error.c',
  'hashtable.c',
  'hashtable_seed.c',
  'load.c',
  'memory.c',
  'pack_unpack.c',
  'strbuffer.c',
  'strconv.c',
  'utf.c',
  'value.c',
  'version.c',
  c_args: ['-D_GNU_SOURCE', '-DHAVE_CONFIG_H'],
  gnu_symbol_visibility: 'hidden',
  override_options: ['warning_level=0'],
  pic: true,
)
