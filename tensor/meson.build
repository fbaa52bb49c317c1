sources += files(
  'apply.c',
  'assign.c',
  'call.c',
  'capture/inspect.c',
  'capture/record.c',
  'capture/replay.c',
  'custom_op.c',
  'error_tensor.c',
  'lifetime.c',
  'node.c',
  'options.c',
  'query.c',
  'scalar.c',
  'thread.c',
  'transfer.c',
)

subdir('files')
subdir('gradient')
subdir('nn')
subdir('ops')
subdir('optimizer')
subdir('random')
