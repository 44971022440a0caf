# Sourced by the other scripts: installs what they need, and puts the venv first on PATH.
# shellcheck shell=sh

: "${root:?set root to the checkout before sourcing this}"
venv=$root/.venv
base_packages="fuse3 libfuse3-dev pkg-config gcc libc6-dev python3-dev python3-venv perf"

say() { printf '%s\n' "$*" >&2; }

step() { say "[${SECONDS:-0}s] $*"; }

# copy_source DIRECTORY: what a build needs, since building leaves files beside the source.
copy_source() {
    mkdir -p "$1"
    tar -C "$root" --exclude __pycache__ -c perffs pyproject.toml README.md | tar -C "$1" -x
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Ubuntu's perf comes in a package for each kernel; Debian's in one.
perf_package() {
    if grep -qi '^ID=ubuntu' /etc/os-release 2>/dev/null; then
        if apt-cache show "linux-tools-$(uname -r)" >/dev/null 2>&1; then
            echo "linux-tools-$(uname -r)"
        else
            echo linux-tools-generic
        fi
    else
        echo linux-perf
    fi
}

# Ubuntu's /usr/bin/perf refuses to run on a kernel that it has no package for.
find_perf() {
    perf --version >/dev/null 2>&1 && return
    for perf in /usr/lib/linux-tools/*/perf; do
        [ -x "$perf" ] && ln -sf "$perf" "$venv/bin/perf"
    done
    hash -r
}

has_apt() {
    command -v apt-get >/dev/null && command -v dpkg-query >/dev/null && return
    say "This is not Debian or Ubuntu. If a step below fails, install your system's: $*"
    return 1
}

# Scripts that run side by side must not run apt at the same time.
in_turn() { as_root flock /var/lib/apt "$@"; }

update_lists() {
    [ -z "${lists_updated:-}" ] || return 0
    lists_updated=yes
    in_turn apt-get update -qq >&2 || say "Some package lists were not updated; trying anyway."
}

# need_packages NAME...: Debian's names; "perf" stands for whichever package has it.
need_packages() {
    has_apt "$@" || return 0
    wanted=
    for package; do
        if [ "$package" = perf ]; then
            perf --version >/dev/null 2>&1 || ls /usr/lib/linux-tools/*/perf >/dev/null 2>&1 ||
                wanted="$wanted perf"
        elif [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
            wanted="$wanted $package"
        fi
    done
    [ -n "$wanted" ] || return 0
    say "Installing system packages:$wanted"
    update_lists
    wanted=$(echo "$wanted " | sed "s/ perf / $(perf_package) /")
    # shellcheck disable=SC2086
    in_turn env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y -o DPkg::Lock::Timeout=900 --no-install-recommends $wanted >/dev/null
}

# use_other_sources DIRECTORY LINE FILTER: points `other_apt` at another suite of this host's own
# Debian mirrors, with all its state in DIRECTORY. LINE and FILTER are for apt-get indextargets.
use_other_sources() {
    apt_state=$1
    mkdir -p "$apt_state/lists/partial"
    update_lists
    apt-get indextargets --format "$2" 'Origin: Debian' "$3" | sort -u >"$apt_state/sources.list"
    [ -s "$apt_state/sources.list" ] || { say "$0 needs Debian's apt sources ($3)." && exit 1; }
    other_apt update
}

other_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$apt_state/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o Dir::State::Lists="$apt_state/lists" -o Dir::Cache="$apt_state" \
        -o APT::Sandbox::User="$(id -un)" "$@"
}

# need_program NAME: the program of that package, into the venv. Installing the package would
# also start its service, listening on every address.
need_program() {
    if command -v "$1" >/dev/null || ! has_apt "$1"; then return; fi
    say "Unpacking $1 into $venv"
    update_lists
    unpacked=$(mktemp -d)
    (cd "$unpacked" && apt-get download -qq "$1" 2>/dev/null && dpkg-deb -x ./*.deb .)
    mv "$unpacked/usr/bin/$1" "$venv/bin"
    rm -rf "$unpacked"
}

find_python() {
    for python in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
    done
    say "perffs needs Python 3.11 or later; name one in \$PYTHON."
    exit 1
}

# need_perffs [EXTRAS]: the venv, with this checkout installed in it.
need_perffs() {
    # shellcheck disable=SC2086
    need_packages $base_packages
    stamp=$venv/.installed-${1:-plain}
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        find_python
        say "Installing perffs${1:+[$1]} and its dependencies into $venv"
        [ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
        "$venv/bin/pip" install -q -e "$root${1:+[$1]}" >&2
        cp "$root/pyproject.toml" "$stamp"
        # Or a script that needs no extras would install it again, under the feet of another.
        cp "$root/pyproject.toml" "$venv/.installed-plain"
    fi
    PATH=$venv/bin:$PATH
    # An installed package has its bytecode, whatever PYTHONDONTWRITEBYTECODE says.
    python -m compileall -q "$root/perffs"
    find_perf
}
