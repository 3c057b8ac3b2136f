#compdef upmi upmiexec
# Completion of upmi and upmiexec for zsh. It asks upmi what to offer.

_upmi() {
    local program=${${(Q)words[1]}/#\~\//$HOME/} tab=$'\t'
    local -a answer candidates
    answer=(${(f)"$($program --complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
    (( $#answer )) || return 1
    compset -p ${#${answer[1]#*$tab}}
    case ${answer[1]%%$tab*} in
    files) _files ;;
    directories) _files -/ ;;
    commands) _command_names -e ;;
    hosts) _hosts ;;
    words)
        # _describe takes WORD:DESCRIPTION, or a bare WORD.
        candidates=(${${${answer[2,-1]//:/\\:}%$tab}/$tab/:})
        _describe upmi candidates
        ;;
    esac
}

# zsh either loads this file from $fpath as the function _upmi, or the user sources it.
if [[ $funcstack[1] == _upmi ]]; then
    _upmi "$@"
else
    compdef _upmi upmi upmiexec
fi
