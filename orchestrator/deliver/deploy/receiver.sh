# shellcheck shell=sh
# Receives a deployment on the target machine. It needs a POSIX shell and coreutils, and installs nothing.
#
# It reads one request per line, and answers each with a line that starts with "orch-done". A line that was cut
# short is never acted on. Nothing that a job can see changes until `switch`, and then through one rename.
#
#   images/ID/store/HASH.sif   large files, by content
#   images/ID/RELEASE/         small files, and links into the store
#   images/ID/current          a link to one release
#   images/ID/.incoming/       files that are still being received

fail() {
    printf '%s\n' "$1" >&2
    exit 1
}

# The first newline ends whatever a login script has printed.
answer() { printf '\norch-done %s\n' "$*"; }

hash_of() { sha256sum <"$1" | cut -c1-64; }

# Writing at an offset, instead of appending, lets two senders of one file run without corrupting it.
receive() {
    dd of="$1" seek="$2" count="$3" bs=1M iflag=count_bytes,fullblock oflag=seek_bytes conv=notrunc,fsync status=none
}

point() {
    ln -sfT "$1" "$incoming/link.$$"
    mv -fT "$incoming/link.$$" "$2"
}

# Not every cluster has flock, and not every file system has locks. Without them, concurrent deployments may fail.
take_turn() {
    { command -v flock && true >>.lock; } >/dev/null 2>&1 || return 0
    exec 9>>.lock
    until flock -n 9; do
        [ $? = 1 ] || return 0
        printf '\norch-waiting\n'
        sleep 1
    done
}

# begin ID RELEASE [NAME...]: removes what an earlier attempt left, except the named large files.
on_begin() {
    take_turn
    home=images/$1 release=$2
    incoming=$home/.incoming
    shift 2
    mkdir -p "$home/store" "$incoming"
    for left in "$incoming"/*; do
        case " $* " in *" ${left##*/} "*) ;; *) rm -rf "$left" ;; esac
    done
    if [ -d "$home/$release" ]; then folder=$home/$release; else folder=$incoming/release.$$; fi
    mkdir -p "$folder"
    answer
}

# have NAME HASH: answers "whole", or the size and hash of the part that has arrived and the free space.
on_have() {
    if [ -f "$home/store/$1" ] && [ "$(hash_of "$home/store/$1")" = "$2" ]; then
        answer whole
    else
        true >>"$incoming/$1"
        answer "$(stat -c %s "$incoming/$1") $(hash_of "$incoming/$1") $(stat -f -c '%a %S' "$incoming")"
    fi
}

# store NAME HASH OFFSET COUNT, followed by the bytes
on_store() {
    [ "$3" != 0 ] || rm -f "$incoming/$1"
    receive "$incoming/$1" "$3" "$4"
    [ "$(stat -c %s "$incoming/$1")" = $(($3 + $4)) ] || fail "the transfer stopped early"
    if [ "$(hash_of "$incoming/$1")" = "$2" ]; then
        chmod a-w "$incoming/$1"
        mv -fT "$incoming/$1" "$home/store/$1"
        answer verified
    else
        rm -f "$incoming/$1"
        answer damaged
    fi
}

# link PATH NAME
on_link() {
    point "../store/$2" "$folder/$1"
    answer
}

# put PATH HASH COUNT KIND, followed by the bytes
on_put() {
    receive "$incoming/file.$$" 0 "$3"
    [ "$(hash_of "$incoming/file.$$")" = "$2" ] || fail "$1 was damaged in transit"
    [ "$4" != program ] || chmod +x "$incoming/file.$$"
    mkdir -p "$(dirname "$folder/$1")"
    mv -fT "$incoming/file.$$" "$folder/$1"
    answer
}

# switch IMAGE MODULEFILE FILE: the modulefile is a link through `current`, so it changes with the same rename.
on_switch() {
    mkdir -p "modulefiles/$1"
    [ "$folder" = "$home/$release" ] || mv -T "$folder" "$home/$release"
    touch "$home/$release"
    point "$release" "$home/current"
    point "../../$home/current/$3" "modulefiles/$1/$2"
    rm -rf "$incoming"
    answer
}

# prune COUNT: keeps the current release and the newest others, and the large files that they link to.
on_prune() {
    count=1 used=
    # shellcheck disable=SC2045 # the names are hexadecimal
    for old in $(ls -t "$home"); do
        case $old in *[!0-9a-f]*) continue ;; esac
        if [ "$old" != "$release" ] && [ $((count += 1)) -gt "$1" ]; then
            rm -rf "${home:?}/$old"
            continue
        fi
        for entry in "$home/$old"/*; do
            [ ! -L "$entry" ] || used="$used $(readlink "$entry") "
        done
    done
    for stored in "$home"/store/*; do
        case $used in *"/${stored##*/} "*) ;; *) rm -f "$stored" ;; esac
    done
    answer
}

serve() {
    set -e
    # With a trap the shell waits for the program that it is running, and so leaves none behind.
    trap 'exit 1' HUP INT TERM
    mkdir -p -- "$1"
    CDPATH='' cd -- "$1"
    answer "$(pwd)"
    while read -r request words; do
        # shellcheck disable=SC2086 # the sender allows no space or pattern in a word
        "on_$request" $words
    done
}
