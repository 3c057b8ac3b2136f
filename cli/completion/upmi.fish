# Completion of upmi and upmiexec for fish. It asks upmi what to offer.

function __upmi_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l program (string replace -r '^~/' "$HOME/" -- $words[1])
    set -e words[1]
    command -q $program; or return
    set -l answer (command $program --complete $words "$current" 2>/dev/null); or return
    set -l header (string split -m 1 \t -- $answer[1])
    set -e answer[1]
    set -l prefix "$header[2]"
    set -l typed (string sub -s (math (string length -- "$prefix") + 1) -- "$current")
    switch $header[1]
        case files
            # fish completes file names for a command that it does not know.
            set answer (complete -C "__upmi_no_such_command $typed")
        case directories
            set answer (__fish_complete_directories "$typed")
        case commands
            set answer (complete -C "$typed")
        case hosts
            set answer (__fish_print_hostnames)
    end
    string join \n -- "$prefix"$answer
end

complete -c upmi -f -a '(__upmi_complete)'
complete -c upmiexec -f -a '(__upmi_complete)'
