# Sourced by the three scripts beside it: the tree's paths, events, targets and time.
# Whatever comes from the tree or the command line is only ever data: never eval, never a format.
# shellcheck shell=sh disable=SC2034

export LC_ALL=C
tool=${0##*/}
mnt=${PERFFS:-}
events='' pids='' tids='' cpu_list='' all_cpus='' verbose='' scratch='' interrupted=''
tab=$(printf '\t')
newline='
'

# Every kernel knows these names, though a machine need not count them all. Aliases follow a slash.
hardware_events='cycles/cpu-cycles instructions cache-references cache-misses
    branches/branch-instructions branch-misses bus-cycles
    stalled-cycles-frontend/idle-cycles-frontend stalled-cycles-backend/idle-cycles-backend
    ref-cycles'
software_events='cpu-clock task-clock page-faults/faults context-switches/cs
    cpu-migrations/migrations minor-faults major-faults alignment-faults emulation-faults dummy
    cgroup-switches'
cache_events=
for cache in L1-dcache L1-icache LLC dTLB iTLB branch node; do
    for access in loads load-misses stores store-misses prefetches prefetch-misses; do
        cache_events="$cache_events $cache-$access"
    done
done

# print FORMAT ARGUMENT...: printf, for results. Unlike the shell's own, cat ends quietly on a
# closed pipe, and names the cause of any other failure.
# shellcheck disable=SC2059
print() { (trap '' INT && printf "$@" 2>/dev/null | cat) || exit; }

warn() { printf '%s: %s\n' "$tool" "$*" >&2; }

die() {
    warn "$@"
    exit 1
}

bad_usage() {
    warn "$* (-h shows the usage)"
    exit 2
}

# quoted WORD: as one word for a shell, or for the tree, which splits words alike.
quoted() {
    case $1 in
    *[!-A-Za-z0-9_./:=,]*) printf '%s\n' "$1" | sed "s/'/'\\\\''/g; s/.*/'&'/" ;;
    *) printf '%s\n' "$1" ;;
    esac
}

# is_among NAME LIST
is_among() {
    for spellings in $2; do
        case /$spellings/ in */"$1"/*) return 0 ;; esac
    done
    return 1
}

# number VALUE WHAT: refuses all but a positive whole number.
number() {
    case $1 in '' | 0* | *[!0-9]*) bad_usage "$2 must be a positive whole number, not '$1'" ;; esac
}

# common_option LETTER: for `getopts :...`, which leaves the argument in OPTARG.
common_option() {
    case $1 in
    M) mnt=$OPTARG ;;
    e) events=$events${events:+,}$OPTARG ;;
    p) pids="$pids,$OPTARG" ;;
    t) tids="$tids,$OPTARG" ;;
    a) all_cpus=1 ;;
    C) cpu_list="$cpu_list,$OPTARG" ;;
    v) verbose=1 ;;
    h)
        usage
        exit
        ;;
    :) bad_usage "-$OPTARG needs a value" ;;
    *)
        [ "$OPTARG" != - ] || bad_usage "options have one letter here"
        bad_usage "unknown option -$OPTARG"
        ;;
    esac
}

# The tree

# Sets $devices and $online, and sees to it that this run's slots go when it ends.
use_tree() {
    [ -n "$mnt" ] || bad_usage "no mount: give -M DIR or set PERFFS"
    case $mnt in /*) ;; *) mnt=$PWD/$mnt ;; esac
    [ -r "$mnt/clock/now" ] || die "$mnt is not a perffs mount; 'perffs mount DIR' makes one"
    devices=$mnt/sys/bus/event_source/devices
    online=$(cpus_in "$(cat "$mnt/sys/devices/system/cpu/online")")
    ours=$mnt/events/$tool.$$
    trap clean_up EXIT
    trap 'exit 129' HUP
    trap 'exit 130' INT
    trap 'exit 141' PIPE
    trap 'exit 143' TERM
}

clean_up() {
    trap '' HUP INT TERM
    [ -z "$scratch" ] || rm -rf "$scratch"
    rmdir "$ours".* 2>/dev/null || :
}

# ask SLOT FILE LINE: one write is one request. If it is refused, $reason says why.
ask() {
    reason=
    { printf '%s\n' "$3" >"$1/$2"; } 2>/dev/null && return
    reason=$(cat "$1/error" 2>/dev/null) || reason="$1 has gone; was it unmounted?"
    return 1
}

# open_slot SLOT EVENT WORDS: perf_event_open. A refusal leaves no slot.
open_slot() {
    request="$(quoted "$2") $3"
    [ -z "$verbose" ] || printf 'events/%s/open: %s\n' "${1##*/}" "$request" >&2
    mkdir "$1" || exit
    ask "$1" open "$request" && return
    rmdir "$1"
    return 1
}

# each_leader enable|disable
each_leader() {
    for leader in "$ours".*.leader; do
        [ ! -d "$leader" ] || ask "$leader" "ctl/$1" group || die "cannot $1 an event: $reason"
    done
}

# Targets

# cpus_in LIST: 0-2,5 becomes 0 1 2 5.
cpus_in() {
    printf '%s\n' "$1" | awk -F, '{
        for (i = 1; i <= NF; i++) {
            if ($i == "") continue
            if ($i !~ /^[0-9]+(-[0-9]+)?$/) exit 1
            last = split($i, ends, "-")
            if (ends[last] + 0 < ends[1] + 0 || ends[last] + 0 > 65535) exit 1
            for (cpu = ends[1] + 0; cpu <= ends[last] + 0; cpu++)
                if (!seen[cpu]++) printf "%s%d", (n++ ? " " : ""), cpu
        }
    }'
}

# live_threads [PID]: of that process, or of all.
live_threads() {
    find "$mnt/tasks" -mindepth 2 -maxdepth 2 -name status -exec cat {} + 2>/dev/null |
        awk -v wanted="${1:-}" '
            $1 == "state" { alive = $2 != "zombie" }
            $1 == "pid" { pid = $2 }
            $1 == "tid" && alive && (wanted == "" || pid == wanted) { print $2 }'
}

# Sets $threads, which is empty for a CPU-wide run, $cpus, and $subject to name them by.
find_targets() {
    threads='' cpus=$online subject='system wide'
    if [ -n "$cpu_list" ]; then
        cpus=$(cpus_in "$cpu_list") || cpus=
        [ -n "$cpus" ] || bad_usage "-C takes a list such as 0,2-3, not '${cpu_list#,}'"
        for cpu in $cpus; do
            is_among "$cpu" "$online" || die "CPU $cpu is offline, or not on this machine"
        done
        subject="CPU(s) ${cpu_list#,}"
    fi
    [ -n "$pids$tids" ] || return 0
    [ -z "$all_cpus$cpu_list" ] || bad_usage "measure tasks (-p, -t) or CPUs (-a, -C), not both"
    case $pids$tids in *[!0-9,]*) bad_usage "-p and -t take ids, such as 4242,4300" ;; esac
    subject=
    for id in $(printf '%s' "$pids" | tr , ' '); do
        add_task process "$id" "$(live_threads "$id")"
    done
    for id in $(printf '%s' "$tids" | tr , ' '); do
        add_task thread "$id" "$(live_threads | grep -x "$id")"
    done
    [ -n "$threads" ] || bad_usage "-p and -t take ids, such as 4242,4300"
    threads=$(printf '%s' "$threads" | sort -nu)
}

# add_task process|thread ID THREADS
add_task() {
    [ -n "$3" ] || die "there is no live $1 $2; see $mnt/tasks"
    threads=$threads$3$newline
    subject="$subject${subject:+, }$1 $2 ($(cat "$mnt/tasks/${3%%"$newline"*}/comm"))"
}

# Events

# split_events LIST: a line of "GROUP EVENT" for each. A comma between slashes splits nothing.
split_events() {
    list=$1 awk '
        function fail(why) { print why; exit 1 }
        function end_event() {
            gsub(/^[ \t]+|[ \t]+$/, "", word)
            if (word == "") fail("an event is missing")
            member[++members] = word
            word = ""
        }
        function end_group(modifiers,    i, colon) {
            groups++
            for (i = 1; i <= members; i++) {
                colon = modifiers != "" && member[i] !~ /[:\/]/ ? ":" : ""
                lines = lines groups " " member[i] colon modifiers "\n"
            }
            members = closed = 0
        }
        BEGIN {
            list = ENVIRON["list"] ","
            gsub(/[\t\n]/, " ", list)
            for (at = 1; at <= length(list); at++) {
                c = substr(list, at, 1)
                if (c == "/") in_terms = !in_terms
                if (in_terms || c !~ /[{},]/) word = word c
                else if (c == "{") {
                    if (in_group || closed || word ~ /[^ ]/) fail("a { must start a group")
                    in_group = 1
                } else if (c == "}") {
                    if (!in_group) fail("a } has no {")
                    end_event(); in_group = 0; closed = 1
                } else if (closed) {
                    if (word !~ /^(:[A-Za-z]+)? *$/) fail("only :modifiers may follow a group")
                    gsub(/[: ]/, "", word); end_group(word); word = ""
                } else {
                    end_event()
                    if (!in_group) end_group("")
                }
            }
            if (in_terms || in_group) fail("a " (in_terms ? "/" : "{") " is not closed")
            printf "%s", lines
        }'
}

# The core PMUs that cover only some CPUs, if there are several.
hybrid_pmus() {
    set -- "$devices"/*/cpus
    [ $# -gt 1 ] || return 0
    for file; do basename "${file%/cpus}"; done
}

# The PMUs that have the alias $name, or that $pmu stands for, as imc does for uncore_imc_0.
owners() {
    for dir in "$devices"/*; do
        case ${pmu:+/${dir##*/}} in
        '') [ -f "$dir/events/$name" ] || continue ;;
        /"$pmu"_[0-9]* | /"$pmu"[0-9]* | /uncore_"$pmu" | /uncore_"$pmu"_[0-9]*) ;;
        *) continue ;;
        esac
        printf '%s\n' "${dir##*/}"
    done
}

# resolve EVENT: sets $name, $terms and $modifiers; $pmus, one a line, or none for the kernel to
# choose; and $known, if this is a name that some machine or other counts.
resolve() {
    pmu='' pmus='' known=1
    case $1 in
    */*/*)
        pmu=${1%%/*} terms=${1#*/} modifiers=${1##*/} known=
        terms=${terms%/*} name=${terms%%,*}
        [ -d "$devices/$pmu" ] || pmus=$(owners)
        pmus=${pmus:-$pmu}
        return
        ;;
    *:*) name=${1%%:*} terms=$name modifiers=${1#*:} ;;
    *) name=$1 terms=$1 modifiers= ;;
    esac
    if is_among "$name" "$software_events"; then
        return
    elif is_among "$name" "$hardware_events $cache_events"; then
        pmus=$(hybrid_pmus)
        return
    fi
    pmus=$(owners)
    if [ -n "$pmus" ]; then
        return # an alias wins over a raw code, or `read` would be 0xead
    elif printf '%s\n' "$name" | grep -Eqx 'r(0x)?[0-9a-fA-F]+'; then
        pmus=$(hybrid_pmus)
    else
        known=
    fi
}

# The "PID:CPU" pairs on which to open an event of $pmu. A task gets one event for all CPUs,
# unless $per_cpu asks for one on each.
places() {
    if [ -n "$pmu" ] && [ -f "$devices/$pmu/cpumask" ]; then
        # It counts a chip or a socket through one CPU, whatever was asked for.
        for cpu in $(cpus_in "$(cat "$devices/$pmu/cpumask")"); do echo "-1:$cpu"; done
        return
    fi
    covered=
    [ -z "$pmu" ] || [ ! -f "$devices/$pmu/cpus" ] || covered=$(cpus_in "$(cat "$devices/$pmu/cpus")")
    for tid in ${threads:--1}; do
        if [ "$tid" != -1 ] && [ -z "${per_cpu:-}" ]; then
            echo "$tid:-1"
            continue
        fi
        for cpu in $cpus; do
            case " ${covered:-$cpu} " in *" $cpu "*) echo "$tid:$cpu" ;; esac
        done
    done
}

# open_events LIST: calls the tool's `begin_row` for each line of its report, with $row, $label,
# $pmu and $name set. Then calls its `open_counter` for each CPU or thread of that row, with $slot,
# $event, $cpu and the $words that place it; if that fails, the rest of the PMU's are skipped.
open_events() {
    list=$(split_events "$1") || bad_usage "in the events '$1', $list"
    row=0 serial=0 last_group=
    while read -r group given; do
        [ "$group" = "$last_group" ] || lane=0
        last_group=$group summed=
        resolve "$given"
        while IFS= read -r pmu; do
            open_on_pmu
        done <<END
$pmus
END
    done <<END
$list
END
}

open_on_pmu() {
    event=$given label=$given
    [ -z "$pmu" ] || event=$pmu/$terms/$modifiers
    if [ -n "$pmu" ] && [ -f "$devices/$pmu/cpus" ] && [ -n "$(hybrid_pmus)" ]; then
        # A group cannot span PMUs, so each kind of core gets its own, and its own rows.
        label=$event summed='' lane=$(cat "$devices/$pmu/type")
    elif [ "$pmu" != "$pmus" ]; then
        lane=$(cat "$devices/$pmu/type")
    fi
    case ,$terms, in *,name=*)
        label=,$terms
        label=${label##*,name=}
        label=${label%%,*}
        ;;
    esac
    if [ -z "$summed" ]; then
        row=$((row + 1)) summed=1
        begin_row
    fi
    for place in $(places); do
        tid=${place%:*} cpu=${place#*:} serial=$((serial + 1))
        words="pid=$tid cpu=$cpu"
        [ "$tid" = -1 ] || words="$words inherit"
        slot=$ours.$group.$lane.$tid.$cpu.leader
        if [ -d "$slot" ]; then
            words="$words group=${slot##*/}" slot=$ours.$serial
        else
            words="$words disabled"
        fi
        open_counter || break
    done
}

# Whether $reason is this machine lacking the event, rather than a mistake in asking for it.
unsupported() {
    case $known:$reason in
    *:EOPNOTSUPP:* | 1:ENOENT:* | 1:EINVAL:* | 1:ENODEV:* | 1:ENXIO:*) return 0 ;;
    esac
    return 1
}

# Time

# nanoseconds TEXT UNIT: of a duration such as 250ms. A bare number has that unit.
nanoseconds() {
    text=$1 awk -v bare="$2" 'BEGIN {
        split("ns 1 us 1e3 ms 1e6 s 1e9 m 6e10 h 36e11", table)
        for (i = 1; i in table; i += 2) ns[table[i]] = table[i + 1]
        ns[""] = ns[bare]
        text = ENVIRON["text"]
        if (!match(text, /^([0-9]+\.?[0-9]*|\.[0-9]+)/)) exit 1
        unit = substr(text, RLENGTH + 1)
        if (!(unit in ns)) exit 1
        total = substr(text, 1, RLENGTH) * ns[unit]
        if (total < 1 || total > 1e18) exit 1
        printf "%.0f\n", total
    }'
}

# read_duration [sleep] [DURATION]: sets $duration in ns. As for sleep, a bare number is seconds.
read_duration() {
    [ "${1:-}" != sleep ] || shift
    [ $# -le 1 ] || bad_usage "options come first, then one duration; '$2' is one word too many"
    duration=$(nanoseconds "${1:-1}" s) ||
        bad_usage "the duration must be like 2, 1.5s, 250ms or 1h, not '$1'"
}

# $(clock now|mode): Ctrl-C must not leave it empty.
clock() { trap '' INT && cat "$mnt/clock/$1"; }

seconds() { printf '%d.%09d' $(($1 / 1000000000)) $(($1 % 1000000000)); }

# pass_time NS: advances a manual clock, or sleeps for at most that long on a real-time one.
pass_time() {
    if [ "$(clock mode)" = manual ]; then
        ask "$mnt" clock/advance "$1" || [ -n "$interrupted" ] || die "$reason"
    else
        # A shell runs its traps only between commands, so no sleep may be long.
        sleep "$(seconds $(($1 < 100000000 ? $1 : 100000000)))" || [ -n "$interrupted" ]
    fi
}

# pass_until TIME: or until Ctrl-C. Keeps $now current.
pass_until() {
    while [ -z "$interrupted" ] && [ "$now" -lt "$1" ]; do
        pass_time $(($1 - now))
        now=$(clock now)
    done
}

# measure SLICE COMMAND: lets the events count for $duration, or until Ctrl-C, and runs COMMAND
# between the slices of that. A slice that COMMAND overran is joined to the next. Sets $elapsed.
measure() {
    trap 'interrupted=1' INT
    began=$(clock now)
    each_leader enable
    now=$(clock now)
    enabled_at=$now end=$((now + duration))
    while :; do
        slice_end=$((now + $1 - (now - enabled_at) % $1))
        pass_until $((slice_end < end ? slice_end : end))
        if [ -n "$interrupted" ] || [ "$now" -ge "$end" ]; then break; fi
        elapsed=$((now - began))
        "$2"
        now=$(clock now)
    done
    each_leader disable
    elapsed=$(($(clock now) - began))
    trap 'exit 130' INT
}
