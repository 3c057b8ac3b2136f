executable('ring', 'ring.c', dependencies: libupmi_dep)
executable('mesh', 'mesh.cpp', dependencies: libupmi_dep)
if not get_option('client_only')
  executable('launcher', 'launcher.c', dependencies: libupmi_server_dep)
endif
