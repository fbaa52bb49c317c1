sources += files(
)

subdir('ops')
