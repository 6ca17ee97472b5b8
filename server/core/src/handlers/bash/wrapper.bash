# Restores what earlier commands left of a shell, and defines how to write down what the next one leaves.
#
# Descriptor 3 holds three fields, each ended by NUL: the folder, a script that restores the rest, and the command.
# Descriptor 254 has two, the new shell's variables and its limits. After them go the same two as the command left them,
# the folder, a script that restores the stack of `pushd`, and the definitions.
#
# It has no loop over the variables, since that would take longer than most commands.

__tollgate_leave() {
    # Options that would end or echo every later command are not kept.
    builtin set +euxv
    # To the model the shell goes on, so a trap of its own must not clean up yet.
    builtin trap - EXIT ERR DEBUG RETURN
    # These hold the command and the whole earlier state, which must not count towards the new one's size.
    builtin unset -v __tollgate __tollgate_command
    builtin unset -f __tollgate_leave
    builtin declare -p
    builtin printf '\0'
    builtin ulimit -Sa
    builtin umask -p
    builtin printf '\0%s\0' "$PWD"
    for ((__tollgate = ${#DIRSTACK[@]} - 1; __tollgate > 0; __tollgate--)); do
        builtin printf 'builtin pushd -n -- %q >/dev/null\n' "${DIRSTACK[__tollgate]}"
    done
    builtin printf '\0'
    builtin declare -f
    builtin alias -p
    builtin printf '\0'
} >&254

{
    IFS= read -rd '' -u3 __tollgate_folder
    IFS= read -rd '' -u3 __tollgate
    IFS= read -rd '' -u3 __tollgate_command
    exec 3<&-
    if ! cd -- "$__tollgate_folder" 2>/dev/null; then
        echo "Nothing was run: the shell's folder, $__tollgate_folder, is gone. It is now in $PWD." >&2
        # shellcheck disable=SC2034 # The loader runs it.
        __tollgate_command=false
    fi
    eval "$__tollgate" 2>/dev/null
    builtin trap '{ __tollgate_leave; } 2>/dev/null' EXIT
}
