server_private_dir = get_option('libdir') / 'upmi'

subdir('job')
subdir('engine')
subdir('embed')
subdir('bind')
subdir('pmix')
subdir('hosts')
subdir('launch')
subdir('broker')
