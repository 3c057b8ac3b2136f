install_man('libupmi.3', 'upmi-plugin.3')
if not get_option('client_only')
  install_man('upmi.1', 'upmi-broker.1', 'upmi-hosts.7', 'upmi-pmi.1', 'upmi-start.1', 'upmi-server.3')
  install_man('upmi-mpirun.7', 'upmi-placement.7', 'upmi-where.1')
  install_symlink('upmi-jobs.1', pointing_to: 'upmi-where.1', install_dir: get_option('mandir') / 'man1')
  install_symlink('upmiexec.1', pointing_to: 'upmi-start.1', install_dir: get_option('mandir') / 'man1')
endif
