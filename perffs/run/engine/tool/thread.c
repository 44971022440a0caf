#include "thread.h"
#include "counts.h"
#include "faults.h"
#include "link.h"
#include "modes.h"
#include "record.h"

Thread *current;
Shadow *shadow;
static Thread **threads; /* by Valgrind's ThreadId */

static void find_limits(Thread *thread)
{
    for (Kind kind = 0; kind < KINDS; kind++)
        thread->limits[kind] = NO_LIMIT;
    for (ULong i = 0; i < thread->request.alarm_count; i++) {
        const Alarm *alarm = &thread->request.alarms[i];
        thread->limits[alarm->kind] = VG_MIN(thread->limits[alarm->kind], alarm->at);
    }
}

static void adopt_request(Thread *thread)
{
    if (link_take_request(thread->slot, &thread->generation, &thread->request)) {
        modes_meet(&thread->request);
        branches_configure(&thread->branches, &thread->request);
        find_limits(thread);
    }
}

void thread_begins(ThreadId tid)
{
    /* This fails, in the self-test, if Valgrind's ThreadState does not begin as core.h says. */
    tl_assert(VG_(get_ThreadState)(tid)->registers.guest_RIP == VG_(get_IP)(tid));

    if (!threads)
        threads = VG_(calloc)("perffs.threads", VG_N_THREADS, sizeof(Thread *));

    Thread *thread = threads[tid] = VG_(calloc)("perffs.thread", 1, sizeof(Thread));
    thread->tid = tid;
    thread->slot = link_open();
    if (!processor.line_bits)
        processor = thread->slot->processor;
    find_limits(thread);
    /* Now that the slot names the engine's memory, the daemon can announce the program's. */
    link_sync(thread->slot);
    adopt_request(thread);
}

void thread_ends(ThreadId tid)
{
    Thread *thread = threads[tid];
    if (!thread)
        return;
    threads[tid] = NULL;
    link_close(thread->slot);
    if (thread->caches)
        caches_free(thread->caches);
    if (thread->predictor)
        VG_(free)(thread->predictor);
    VG_(free)(thread);
}

/* The child has its parent's slots mapped, and must not write to them. */
void thread_forked(ThreadId tid)
{
    for (ThreadId other = 0; other < VG_N_THREADS; other++)
        thread_ends(other);
    thread_begins(tid);
}

static void wait_while_held(Thread *thread)
{
    while (!link_enter(thread->slot))
        thread->signal_due |= link_sync(thread->slot);
}

void thread_enters_code(ThreadId tid, ULong blocks)
{
    Thread *thread = current = threads[tid];
    wait_while_held(thread);
    adopt_request(thread);

    if (modes.caches && !thread->caches)
        thread->caches = caches_new();
    if (modes.predictor && !thread->predictor)
        thread->predictor = VG_(calloc)("perffs.predictor", 1, sizeof(Predictor));
    caches = thread->caches;
    branches = &thread->branches;
    shadow = (Shadow *)&VG_(get_ThreadState)(tid)->shadow_registers;
    *shadow = (Shadow){.accesses_end = backlog, .predictor = thread->predictor};
    counts_load(thread->counts, thread->limits);
    /* A rep comes back here between its rounds, and its end touches no memory of its own. */
    running.latest = thread->latest.ip == VG_(get_IP)(tid) ? thread->latest : (Latest){0};
    if (thread->signal_due)
        counts_stop_now();
}

static Bool has_reached_a_limit(const Thread *thread)
{
    for (Kind kind = 0; kind < KINDS; kind++)
        if (thread->counts[kind] >= thread->limits[kind])
            return True;
    return False;
}

/* Sets the alarms that have rung again. Returns whether one of them wants the thread to wait. */
static Bool reset_alarms(Thread *thread)
{
    Bool waits = False;
    for (ULong i = 0; i < thread->request.alarm_count; i++) {
        Alarm *alarm = &thread->request.alarms[i];
        ULong count = thread->counts[alarm->kind];
        if (count < alarm->at)
            continue;
        if (alarm->period) {
            /* One miss can take the cycles through several periods. */
            alarm->at += ((count - alarm->at) / alarm->period + 1) * alarm->period;
        } else {
            alarm->at = NO_LIMIT;
            waits = True;
        }
    }
    find_limits(thread);
    return waits;
}

void thread_catch_up(void)
{
    caches_catch_up();
    predictor_catch_up();
}

void thread_leaves_code(ThreadId tid, ULong blocks)
{
    Thread *thread = threads[tid];
    Bool must_sync = False;

    if (VG_(is_exiting)(tid)) /* of a fault with no handler */
        faults_settle(VG_(get_IP)(tid));
    thread_catch_up();
    counts_save(thread->counts);
    thread->latest = running.latest;
    if (has_reached_a_limit(thread)) {
        record_append(thread);
        must_sync = reset_alarms(thread) || !record_has_room(thread);
    }
    link_publish(thread->slot, thread->counts, VG_(get_IP)(tid));
    link_leave(thread->slot);
    if (must_sync || link_is_held(thread->slot))
        thread->signal_due |= link_sync(thread->slot);
    adopt_request(thread);

    /* Valgrind looks for signals only between time slices, which would be too late. But the
     * block may have ended in a system call that is yet to be made. Then the signal stays due,
     * and the thread stops again before its next instruction. */
    if (thread->signal_due && running.stopped_at_a_limit) {
        thread->signal_due = False;
        VG_(poll_signals)(tid);
    }
    running.stopped_at_a_limit = False;
}

/* In the program's code, only a fault can bring a signal. */
void thread_gets_signal(ThreadId tid)
{
    if (threads[tid] && threads[tid]->slot->running)
        faults_settle(VG_(get_IP)(tid));
}

/* The call may have opened an event that needs other translations from the next block on. By the
 * time of `thread_enters_code`, that block has been looked up. */
void thread_returns_from_call(ThreadId tid)
{
    Thread *thread = threads[tid];
    if (!thread)
        return;
    if (link_is_held(thread->slot))
        thread->signal_due |= link_sync(thread->slot);
    adopt_request(thread);
}

Long thread_call(Call call, ULong argument)
{
    counts_save(current->counts);
    link_publish(current->slot, current->counts, VG_(get_IP)(current->tid));
    link_leave(current->slot);
    Long answer = link_call(call, argument);
    wait_while_held(current);
    return answer;
}
