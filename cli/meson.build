options_lib = static_library('upmi-options', 'options.cpp', dependencies: base_dep)
options_dep = declare_dependency(link_with: options_lib, dependencies: base_dep)
