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
  },
)

# Without dtoa.c, which only shortens printed reals, every version has the same sources.
arguments = ['-D_GNU_SOURCE', '-DUSE_URANDOM=1', '-DDTOA_ENABLED=0']
foreach feature : ['ATOMIC_BUILTINS', 'CLOSE', 'GETPID', 'GETTIMEOFDAY', 'OPEN', 'READ', 'SCHED_YIELD']
  arguments += '-DHAVE_@0@=1'.format(feature)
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
    arguments += '-DHAVE_@0@=1'.format(header.underscorify().to_upper())
  endif
endforeach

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
  c_args: arguments,
  gnu_symbol_visibility: 'hidden',
  override_options: ['warning_level=0'],
  pic: true,
)
