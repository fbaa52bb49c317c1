sources += files('attention.c', 'binder.c', 'host_kernel.c', 'kernel_table.c', 'plan.c', 'print.c')
