# shellcheck shell=bash
# Completion for upmi and upmiexec. It needs no other package, and reads the options from --help.

# _upmi_offer COMPGEN-ARGUMENT...: offer the matches for $current.
_upmi_offer() {
    mapfile -t COMPREPLY < <(compgen "$@" -- "$current")
}

# _upmi_read_options COMMAND...: fill $takes, from each option to the names of its values.
_upmi_read_options() {
    local line name row='^  (-[^ ,=]+(, -[^ ,=]+)*)[ =]?([^ ]+( [A-Z]+)?)?(  |$)'
    while IFS= read -r line; do
        [[ $line =~ $row ]] || continue
        for name in ${BASH_REMATCH[1]//,/}; do takes[$name]=${BASH_REMATCH[3]}; done
    done < <("$@" --help 2>/dev/null)
}

# _upmi_offer_value OPTION
_upmi_offer_value() {
    case $1:${takes[$1]-} in
    --bind-to:*) _upmi_offer -W 'auto hwthread core l2cache l3cache numa package none' ;;
    --launcher:* | -bootstrap:*) _upmi_offer -W 'local ssh slurm' ;;
    --map-by:*) _upmi_offer -W 'block node' ;;
    --method:*) _upmi_offer -W 'simple pmix libpmi2 libpmi single' ;;
    --pmi:*) _upmi_offer -W 'auto pmi pmix both none' ;;
    --stdin:*) _upmi_offer -W 'all none' ;;
    --with-ft:*) _upmi_offer -W 'ulfm no' ;;
    --interface:*) _upmi_offer -W "$(command ls /sys/class/net 2>/dev/null)" ;;
    *:LIST) _upmi_offer -A hostname ;;
    *:NAME*) _upmi_offer -e ;;
    *:COMMAND) _upmi_offer -c ;;
    *:DIR) compopt -o dirnames 2>/dev/null ;;
    *:FILE* | *:PATH) compopt -o default 2>/dev/null ;;
    esac
}

# _upmi_offer_argument COMMAND WORD...: the WORDs stand between COMMAND and the cursor.
_upmi_offer_argument() {
    local command=$1 word option='' owed=0 operand='' verbatim='' runs_program=''
    local -a values
    local -A takes=()
    [[ $command != start && $command != broker ]] || runs_program=yes
    _upmi_read_options "${program[@]}"
    for word in "${@:2}"; do
        if ((owed > 0)); then
            owed=$((owed - 1))
            [[ $word != *=* ]] || owed=0
            option=''
        elif [[ $word == : && -z $verbatim ]]; then
            operand=''
        elif [[ -n $operand && $runs_program ]]; then
            continue
        elif [[ $word == -- ]]; then
            verbatim=yes
        elif [[ $word == -* && -z $verbatim ]]; then
            option=$word
            [[ -n ${takes[$option]+known} ]] || option=-$word
            [[ -n ${takes[$option]+known} ]] || option=${word#-}
            read -ra values <<<"${takes[${option:--}]-}"
            owed=${#values[@]}
        elif [[ -z $operand ]]; then
            operand=$word
            [[ $command != pmi ]] || _upmi_read_options "${program[@]}" "$word"
        fi
    done

    if ((owed > 0)); then
        [[ -z $option ]] || _upmi_offer_value "$option"
    elif [[ -n $operand && $runs_program ]]; then
        compopt -o default 2>/dev/null
    elif [[ $current == -*=* ]]; then
        option=${current%%=*} current=${current#*=}
        _upmi_offer_value "$option"
    elif [[ $current == -* ]]; then
        _upmi_offer -W "${!takes[*]}"
    elif [[ $runs_program ]]; then
        compopt -o filenames 2>/dev/null
        _upmi_offer -c
    elif [[ -z $operand && $command == where ]]; then
        _upmi_offer -W "$("${program[0]}" jobs 2>/dev/null | grep -o '^upmi-[0-9-]*')"
    elif [[ -z $operand && $command == pmi ]]; then
        _upmi_offer -W 'barrier exchange get info methods'
    fi
}

_upmi() {
    local line=${COMP_LINE:0:COMP_POINT} current=''
    local -a words program
    # COMP_WORDS is also cut at = and :, which options and host lists hold.
    # shellcheck disable=SC2162 # a backslash does escape a blank here
    read -a words <<<"$line"
    if [[ $line != *[[:blank:]] || $line == *\\[[:blank:]] ]]; then
        current=${words[-1]}
        unset 'words[-1]'
    fi
    COMPREPLY=()
    program=("${words[0]/#\~\//$HOME/}")
    if [[ ${words[0]} == *upmiexec ]]; then
        _upmi_offer_argument start "${words[@]:1}"
        return 0
    fi
    case ${#words[@]}:${words[1]-} in
    1:) _upmi_offer -W 'start where jobs pmi broker help --help --version' ;;
    2:help) _upmi_offer -W 'start where jobs pmi broker' ;;
    *:start | *:where | *:jobs | *:pmi | *:broker)
        program+=("${words[1]}")
        _upmi_offer_argument "${words[@]:1}"
        ;;
    esac
    return 0
}

complete -F _upmi upmi upmiexec
