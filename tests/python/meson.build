test(
  'python',
  interpreter,
  args: [
    ['-B', '-m', 'pytest', meson.current_source_dir()],
    ['-p', 'no:terminal', '-p', 'no:cacheprovider', '-p', 'tap_report'],
  ],
  env: {'PYTHONPATH': ':'.join([meson.project_build_root() / 'python', meson.current_source_dir()])},
  protocol: 'tap',
  suite: 'release',
  timeout: 900,
)
