pages = ['libupmi.3', 'upmi-methods.7', 'upmi-plugin.3']
# `man upmi_init` finds its page through a link.
other_names = {
  'libupmi.3': [
    'upmi_abort',
    'upmi_allgather',
    'upmi_allgatherv',
    'upmi_barrier',
    'upmi_broadcast',
    'upmi_broadcastv',
    'upmi_destroy',
    'upmi_finalize',
    'upmi_free',
    'upmi_get',
    'upmi_get_into',
    'upmi_get_locality',
    'upmi_get_raw',
    'upmi_iallgather',
    'upmi_ibarrier',
    'upmi_init',
    'upmi_job_name',
    'upmi_list_methods',
    'upmi_method',
    'upmi_put',
    'upmi_put_raw',
    'upmi_rank',
    'upmi_request_fd',
    'upmi_request_free',
    'upmi_request_test',
    'upmi_request_value',
    'upmi_request_wait',
    'upmi_set_timeout',
    'upmi_size',
    'upmi_version',
  ],
}
if python.found()
  pages += 'upmi-python.3'
endif
if not get_option('client_only')
  pages += ['upmi.1', 'upmi-broker.1', 'upmi-pmi.1', 'upmi-start.1', 'upmi-where.1', 'upmi-server.3']
  pages += ['upmi-environment.7', 'upmi-hosts.7', 'upmi-mpirun.7', 'upmi-output.7', 'upmi-placement.7']
  pages += ['upmi-recovery.7', 'upmi-report.5', 'upmi-signals.7', 'upmi-verdict.7']
  other_names += {
    'upmi-server.3': [
      'upmi_server_advance',
      'upmi_server_closed',
      'upmi_server_create',
      'upmi_server_destroy',
      'upmi_server_end',
      'upmi_server_exited',
      'upmi_server_received',
      'upmi_server_started',
      'upmi_server_timeout',
    ],
    'upmi-start.1': ['upmiexec'],
    'upmi-where.1': ['upmi-jobs'],
  }
endif

install_man(pages)
foreach page, names : other_names
  section = page.split('.')[1]
  foreach name : names
    install_symlink(name + '.' + section, pointing_to: page, install_dir: get_option('mandir') / 'man' + section)
  endforeach
endforeach
