sources += files('handle.c', 'record.c')
