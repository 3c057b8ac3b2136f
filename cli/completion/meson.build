completion_scripts = configuration_data()
foreach shell : ['bash', 'zsh', 'fish']
  completion_scripts.set(shell, import('fs').read('upmi.' + shell))
endforeach
configure_file(input: 'scripts.h.in', output: 'scripts.h', configuration: completion_scripts)

# bash and fish look for a file with the command's name. Copies also work in a wheel, which can hold
# no links.
share = get_option('datadir')
foreach command : ['upmi', 'upmiexec']
  install_data('upmi.bash', rename: command, install_dir: share / 'bash-completion' / 'completions')
  install_data('upmi.fish', rename: command + '.fish', install_dir: share / 'fish' / 'vendor_completions.d')
endforeach
install_data('upmi.zsh', rename: '_upmi', install_dir: share / 'zsh' / 'site-functions')
