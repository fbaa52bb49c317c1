sources += files(
  'format.c',
  'json_zeros.c',
  'message.c',
  'npy.c',
  'npy_header.c',
  'profile.c',
  'reader.c',
  'safetensors_header.c',
  'safetensors_load.c',
  'safetensors_save.c',
  'writer.c',
)
