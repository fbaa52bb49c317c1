sources += files(
  'activation.c',
  'attention.c',
  'convolution.c',
  'dense.c',
  'layer.c',
  'loss.c',
  'norm.c',
  'pooling.c',
)
