# shellcheck shell=bash
# Completion of upmi and upmiexec for bash. It needs no other package, and asks upmi what to offer.

_upmi() {
    local line=${COMP_LINE:0:COMP_POINT} rest piece i
    local -a words=() answer=()
    # bash also cuts words at = and :, which options and host lists hold. Join those pieces again.
    for ((i = 0; i <= COMP_CWORD; i++)); do
        rest=${line#"${line%%[![:space:]]*}"}
        piece=${COMP_WORDS[i]-}
        ((i < COMP_CWORD)) || piece=$rest
        [[ $i != 0 && $rest == "$line" ]] || words+=('')
        words[-1]+=$piece
        line=${rest:${#piece}}
    done

    COMPREPLY=()
    mapfile -t answer < <("${words[0]/#\~\//$HOME/}" --complete "${words[@]:1}" 2>/dev/null)
    ((${#answer[@]} > 0)) || return 0
    local kind=${answer[0]%%$'\t'*} prefix=${answer[0]#*$'\t'} current=${words[-1]}
    local typed=${current#"$prefix"}
    case $kind in
    files) compopt -o default ;;
    directories) compopt -o dirnames ;;
    commands)
        compopt -o filenames
        mapfile -t COMPREPLY < <(compgen -c -- "$typed")
        ;;
    hosts) mapfile -t COMPREPLY < <(compgen -A hostname -- "$typed") ;;
    words) COMPREPLY=("${answer[@]:1}") ;;
    esac

    # bash replaces only $2, the part of the word after its last = or :.
    local kept=${current%"$2"}
    for i in "${!COMPREPLY[@]}"; do
        piece=$prefix${COMPREPLY[i]%%$'\t'*}
        COMPREPLY[i]=${piece#"$kept"}
    done
}

complete -F _upmi upmi upmiexec
