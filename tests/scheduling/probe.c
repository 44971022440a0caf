/* Prints what a kernel's counter scheduling does in each case of a file; cases.txt has the language.
 *
 *   probe vm CASES          as root in a disposable machine: it changes sysctls and unplugs a CPU
 *   probe manual CASES      under `perffs run --mount DIR --clock manual`
 *   probe realtime CASES    under `perffs run --mount DIR`
 *
 * The modes differ only in where settings are written and in how time is made to pass.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { NAMES = 26, RING_PAGES = 64, ROTATION_MS = 10, NEVER_MS = 2000000000, CASE_SECONDS = 60 };

static enum { VM, MANUAL, REALTIME } mode;
static char *mode_name, *settings_root = "", pmu[256];
static int fds[NAMES]; /* by the event's letter; 0 if it is not open */
static struct perf_event_mmap_page *rings[NAMES];

#define say(...) dprintf(STDOUT_FILENO, __VA_ARGS__)
#define is(word, text) (strcmp(word, text) == 0)
#define each_open(i) for (int i = 0; i < NAMES; i++) if (fds[i])

static void die(const char *what)
{
    say(" FAILED(%s: %m)\n", what);
    exit(1);
}

static void say_errno(char name) { say(" %c:%s", name, strerrorname_np(errno)); }

static void set(const char *path, long value)
{
    char full[4096];
    snprintf(full, sizeof full, "%s%s", settings_root, path);
    int fd = open(full, O_WRONLY);
    if (fd < 0 || dprintf(fd, "%ld\n", value) < 0)
        die(full);
    close(fd);
}

static int64_t cpu_time_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* The emulator runs one CPU at a time, and leaves a busy one only after 100 ms, or when it yields. */
static void spin(void)
{
    for (volatile int turn = 0; turn < 300; turn++)
        ;
#ifdef __aarch64__
    __asm__ volatile("yield");
#endif
}

static void run_for(int ms)
{
    if (mode == MANUAL)
        return set("/clock/advance", ms * 1000000L);
    for (int64_t end = cpu_time_us() + ms * 1000; cpu_time_us() < end;)
        spin();
}

static void set_rotation(int ms)
{
    char path[512];
    snprintf(path, sizeof path, "%s/perf_event_mux_interval_ms", pmu);
    set(path, ms);
    run_for(3 * ROTATION_MS); /* until a timer of the old interval has expired */
}

static void move(pid_t pid, int cpu)
{
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(cpu, &mask);
    if (sched_setaffinity(pid, sizeof mask, &mask))
        die("sched_setaffinity");
}

/* Opening */

struct request {
    struct perf_event_attr attr;
    int pid, cpu, leader;
};

static void apply(struct request *request, const char *word)
{
    struct perf_event_attr *attr = &request->attr;
    char name;
    if (is(word, "raw")) attr->type = PERF_TYPE_RAW, attr->config = 0x03;
    else if (is(word, "cycles")) attr->type = PERF_TYPE_HARDWARE, attr->config = 0;
    else if (is(word, "clock")) attr->type = PERF_TYPE_SOFTWARE, attr->config = 0;
    else if (is(word, "pinned")) attr->pinned = 1;
    else if (is(word, "exclusive")) attr->exclusive = 1;
    else if (is(word, "disabled")) attr->disabled = 1;
    else if (is(word, "inherit")) attr->inherit = 1;
    else if (is(word, "inherit_thread")) attr->inherit_thread = 1;
    else if (is(word, "enable_on_exec")) attr->enable_on_exec = 1;
    else if (is(word, "remove_on_exec")) attr->remove_on_exec = 1;
    else if (is(word, "exclude_idle")) attr->exclude_idle = 1;
    else if (is(word, "long")) attr->config1 |= 1;
    else if (is(word, "rdpmc")) attr->config1 |= 2;
    else if (sscanf(word, "type=%i", &attr->type) == 1) ;
    else if (sscanf(word, "config=%lli", &attr->config) == 1) ;
    else if (sscanf(word, "config1=%lli", &attr->config1) == 1) ;
    else if (sscanf(word, "sample=%lli", &attr->sample_type) == 1) ;
    else if (sscanf(word, "period=%lli", &attr->sample_period) == 1) ;
    else if (sscanf(word, "freq=%lli", &attr->sample_freq) == 1) attr->freq = 1;
    else if (sscanf(word, "cpu=%d", &request->cpu) == 1) request->pid = -1;
    else if (sscanf(word, "on=%d", &request->cpu) == 1) ;
    else if (sscanf(word, "in=%c", &name) == 1) request->leader = fds[name - 'a'];
    else die(word);
}

static void open_events(const char *names, char *words, bool as_group)
{
    struct request request = {.pid = 0, .cpu = -1, .leader = -1};
    request.attr.size = sizeof request.attr;
    request.attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    for (char *word; (word = strsep(&words, " "));)
        apply(&request, word);
    for (const char *name = names; *name; name++) {
        int fd = syscall(SYS_perf_event_open, &request.attr, request.pid, request.cpu,
                         request.leader, 0);
        if (fd < 0) {
            say_errno(*name);
            continue;
        }
        fds[*name - 'a'] = fd;
        if (as_group && request.leader == -1) {
            request.leader = fd;
            request.attr.pinned = request.attr.exclusive = request.attr.disabled = 0;
        }
    }
}

static void control(const char *names, unsigned long request, unsigned long argument)
{
    for (; *names; names++)
        if (fds[*names - 'a'] && ioctl(fds[*names - 'a'], request, argument))
            say_errno(*names);
}

static void close_events(const char *names)
{
    for (; *names; names++) {
        if (fds[*names - 'a'])
            close(fds[*names - 'a']);
        fds[*names - 'a'] = 0;
    }
}

/* Looking */

struct reading {
    uint64_t value, enabled, running;
    bool empty;
};

static void read_all(struct reading *readings)
{
    each_open(i) readings[i].empty = read(fds[i], &readings[i], 3 * sizeof(uint64_t)) == 0;
}

static char state_between(struct reading before, struct reading after)
{
    uint64_t enabled = after.enabled - before.enabled, running = after.running - before.running;
    if (after.empty) return '!';
    if (enabled == 0) return '.';
    if (running == 0) return '-';
    return running == enabled ? '+' : '~';
}

static void look(void)
{
    struct reading before[NAMES], after[NAMES];
    read_all(before);
    run_for(1);
    read_all(after);
    say(" [");
    each_open(i) say("%c%c", 'a' + i, state_between(before[i], after[i]));
    say("]");
}

static int by_text(const void *one, const void *other) { return strcmp(one, other); }

/* Prints each set of events that ran together. Their order would depend on timing. */
static void watch_rotation(void)
{
    char seen[64][NAMES + 1];
    int sets = 0, step_ms = 3, turns = mode == MANUAL ? 16 : 40;
    struct reading before[NAMES], after[NAMES];
    run_for(12 * ROTATION_MS); /* past any sets that come only once */
    read_all(after);
    for (int ms = 0; ms < turns * ROTATION_MS && sets < 64; ms += step_ms) {
        memcpy(before, after, sizeof before);
        run_for(step_ms);
        read_all(after);
        char *set = seen[sets], *end = set;
        bool rotated = false;
        each_open(i) {
            char state = state_between(before[i], after[i]);
            rotated |= state == '~';
            if (state == '+')
                *end++ = 'a' + i;
        }
        *end = 0;
        if (!rotated && !bsearch(set, seen, sets, sizeof seen[0], by_text))
            qsort(seen, ++sets, sizeof seen[0], by_text);
    }
    for (int i = 0; i < sets; i++)
        say(" {%s}", seen[i]);
}

static void map_ring(char name)
{
    size_t size = (1 + RING_PAGES) * getpagesize();
    rings[name - 'a'] = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fds[name - 'a'], 0);
    if (rings[name - 'a'] == MAP_FAILED)
        die("mmap");
}

/* A letter for each record: Throttle, Unthrottle, or a sample. The ring must not have wrapped. */
static char *records_of(char name)
{
    static char letters[1 << 16];
    struct perf_event_mmap_page *ring = rings[name - 'a'];
    char *data = (char *)ring + getpagesize(), *end = letters;
    for (char *at = data; at < data + ring->data_head;) {
        struct perf_event_header *header = (void *)at;
        at += header->size;
        if (header->type == PERF_RECORD_THROTTLE) *end++ = 'T';
        if (header->type == PERF_RECORD_UNTHROTTLE) *end++ = 'U';
        if (header->type == PERF_RECORD_SAMPLE) *end++ = 's';
    }
    *end = 0;
    return letters;
}

/* Prints the commonest run of records from one UNTHROTTLE to the next. Late ticks vary the rest. */
static void say_throttling(char name)
{
    char *letters = records_of(name), *runs[4096], *commonest = "";
    int count = 0, most = 0;
    if (!strchr(letters, 'T'))
        return (void)say(strchr(letters, 's') ? " never-throttled" : " no-samples");
    if (!strchr(letters, 'U'))
        return (void)say(" stays-throttled");
    while (letters && count < 4096)
        runs[count++] = strsep(&letters, "U");
    for (int i = 0; i < count; i++) {
        int same = 0;
        for (int j = 0; j < count; j++)
            same += is(runs[i], runs[j]);
        if (same > most)
            most = same, commonest = runs[i];
    }
    say(" U%s", commonest);
}

/* Processes */

static void run_script(char *script);

/* The child runs on CPU 0, while the parent runs on CPU 1. */
static void run_in_child(char *script)
{
    int parent_moved[2];
    char byte;
    if (pipe(parent_moved))
        die("pipe");
    pid_t child = fork();
    if (child == 0) {
        if (read(parent_moved[0], &byte, 1) != 1)
            die("read");
        run_script(script);
        _exit(0);
    }
    move(0, 1);
    move(child, 0);
    if (write(parent_moved[1], "", 1) != 1)
        die("write");
    /* On a manual clock a task counts as running even while it waits. */
    while (waitpid(child, NULL, mode == MANUAL ? 0 : WNOHANG) == 0)
        spin();
    move(0, 0);
}

static void exec_self(char *script)
{
    char table[NAMES * 8] = "";
    for (int i = 0; i < NAMES; i++)
        sprintf(table + strlen(table), "%d ", fds[i]);
    execl("/proc/self/exe", "probe", mode_name, script, table, NULL);
    die("exec");
}

static void run_statement(char *verb, char *first, char *rest)
{
    unsigned long scope = rest && is(rest, "group") ? PERF_IOC_FLAG_GROUP : 0;
    uint64_t number = rest ? strtoull(rest, NULL, 0) : 0;
    if (is(verb, "open")) open_events(first, rest, false);
    else if (is(verb, "group")) open_events(first, rest, true);
    else if (is(verb, "enable")) control(first, PERF_EVENT_IOC_ENABLE, scope);
    else if (is(verb, "disable")) control(first, PERF_EVENT_IOC_DISABLE, scope);
    else if (is(verb, "refresh")) control(first, PERF_EVENT_IOC_REFRESH, number);
    else if (is(verb, "period")) control(first, PERF_EVENT_IOC_PERIOD, (unsigned long)&number);
    else if (is(verb, "look")) look();
    else if (is(verb, "rotation")) watch_rotation();
    else if (is(verb, "run")) run_for(atoi(first));
    else if (is(verb, "move")) move(0, atoi(first));
    else if (is(verb, "offline")) set("/sys/devices/system/cpu/cpu1/online", 0);
    else if (is(verb, "online")) set("/sys/devices/system/cpu/cpu1/online", 1);
    else if (is(verb, "map")) map_ring(*first);
    else if (is(verb, "records")) say(" <%s>", records_of(*first));
    else if (is(verb, "throttling")) say_throttling(*first);
    else if (is(verb, "close")) close_events(first);
    else die(verb);
}

static void run_script(char *script)
{
    for (char *statement; (statement = strsep(&script, ";"));) {
        statement += strspn(statement, " ");
        char *verb = strsep(&statement, " "), *first = strsep(&statement, " ");
        if (is(verb, "exec")) {
            exec_self(script);
        } else if (is(verb, "fork")) {
            char *in_child = script, *end = strstr(script, "; exit");
            script = strchr(end + 1, ';') ? strchr(end + 1, ';') + 1 : NULL;
            *end = 0;
            run_in_child(in_child);
        } else {
            run_statement(verb, first, statement);
        }
    }
}

/* Events that are opened between two rotations are queued in the order of their opening. */
static void wait_for_a_rotation(void)
{
    struct timespec now;
    if (mode != VM)
        return;
    do {
        spin();
        clock_gettime(CLOCK_MONOTONIC, &now);
    } while (now.tv_nsec / 1000000 % ROTATION_MS != 0);
}

static void run_case(char *line)
{
    say("%s:", strsep(&line, ":"));
    int status;
    pid_t child = fork();
    if (child == 0) {
        /* No other task may take the CPU, since each switch places the task's events again. */
        if (mode == VM)
            sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
        alarm(CASE_SECONDS);
        wait_for_a_rotation();
        run_script(line);
        _exit(0);
    }
    waitpid(child, &status, 0);
    say(status ? " FAILED(status %d)\n" : "\n", status);
}

static void prepare_machine(void)
{
    glob_t found;
    if (glob("/sys/bus/event_source/devices/armv8*", 0, NULL, &found))
        die("looking for the PMU");
    snprintf(pmu, sizeof pmu, "%s", found.gl_pathv[0]);
    set("/proc/sys/kernel/perf_event_max_sample_rate", 1000);
    if (mode == VM) {
        /* Emulated interrupts are slow, for which the kernel would lower that rate further. */
        set("/proc/sys/kernel/perf_cpu_time_max_percent", 0);
        set("/proc/sys/kernel/sched_rt_runtime_us", -1); /* or a case is stopped every second */
    }
    move(0, 0);
}

int main(int argc, char **argv)
{
    if (argc < 3 || !(is(argv[1], "vm") || getenv("PERFFS")))
        return fputs("usage: see the top of probe.c\n", stderr), 2;
    mode_name = argv[1];
    mode = is(mode_name, "vm") ? VM : is(mode_name, "manual") ? MANUAL : REALTIME;
    if (mode != VM)
        settings_root = getenv("PERFFS");
    if (argc == 4) { /* from exec_self */
        for (int i = 0; i < NAMES; i++)
            fds[i] = strtol(argv[3], &argv[3], 10);
        run_script(argv[2]);
        return 0;
    }
    FILE *cases = fopen(argv[2], "r");
    if (!cases)
        die(argv[2]);
    prepare_machine();
    for (char line[1024]; fgets(line, sizeof line, cases);) {
        line[strcspn(line, "\n")] = 0;
        if (is(line, "[rotating]")) set_rotation(ROTATION_MS);
        else if (is(line, "[still]")) set_rotation(NEVER_MS);
        else if (line[0] && line[0] != '#') run_case(line);
    }
    return 0;
}
