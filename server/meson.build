server_private_dir = get_option('libdir') / 'upmi'

subdir('job')
subdir('hosts')
