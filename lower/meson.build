sources += files(
)

subdir('cpu')
subdir('ref')
