executable('ring', 'ring.c', dependencies: libupmi_dep)
executable('mesh', 'mesh.cpp', dependencies: libupmi_dep)
