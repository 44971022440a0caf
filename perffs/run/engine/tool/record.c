#include "record.h"
#include "counts.h"

#define WORDS(bytes) (((bytes) + 7) / 8)
#define MOST_WORDS                                                                                 \
    (WORDS(sizeof(Record) + MOST_BRANCHES * sizeof(Branch) + MOST_STACK_BYTES) + MOST_FRAMES)

/* Linux's selectors for 64-bit user code, and the flags that user code always has. */
#define USER_CS 0x33
#define USER_SS 0x2b
#define CONSTANT_FLAGS 0x202

static void copy_registers(const VexGuestAMD64State *state, ULong into[REGISTERS])
{
    ULong flags = LibVEX_GuestAMD64_get_rflags(state) | CONSTANT_FLAGS;
    // clang-format off
    const ULong registers[REGISTERS] = {
        state->guest_RAX, state->guest_RBX, state->guest_RCX, state->guest_RDX,
        state->guest_RSI, state->guest_RDI, state->guest_RBP, state->guest_RSP,
        state->guest_RIP, flags, USER_CS, USER_SS, 0, 0, 0, 0,
        state->guest_R8, state->guest_R9, state->guest_R10, state->guest_R11,
        state->guest_R12, state->guest_R13, state->guest_R14, state->guest_R15,
    };
    // clang-format on
    for (Int i = 0; i < REGISTERS; i++)
        into[i] = registers[i];
}

/* Follows frame pointers for as long as they can be read, as perf_callchain_user does. */
static ULong copy_callers(Addr frame, ULong most, ULong *into)
{
    ULong count = 0;
    while (count < most && frame + 2 * sizeof(Addr) > frame &&
           VG_(am_is_valid_for_client)(frame, 2 * sizeof(Addr), VKI_PROT_READ)) {
        const Addr *saved = (const Addr *)frame;
        into[count++] = saved[1];
        frame = saved[0];
    }
    return count;
}

static ULong copy_stack(Addr sp, ULong most, ULong *into)
{
    if (!most || !VG_(am_is_valid_for_client)(sp, 1, VKI_PROT_READ))
        return 0;
    ULong bytes = VG_MIN(most, VG_(am_find_nsegment)(sp)->end + 1 - sp);
    VG_(memcpy)(into, (const void *)sp, bytes);
    return bytes;
}

Bool record_has_room(const Thread *thread)
{
    return thread->slot->used + MOST_WORDS <= BUFFER_WORDS;
}

void record_append(Thread *thread)
{
    const VexGuestAMD64State *state = &VG_(get_ThreadState)(thread->tid)->registers;
    Slot *slot = thread->slot;
    Record *record = (Record *)&slot->buffer[slot->used];
    record->ip = running.latest.ip ? running.latest.ip : state->guest_RIP;
    record->load = running.latest.load;
    record->store = running.latest.store;
    record->store_first = running.latest.store_first;
    for (Kind kind = 0; kind < KINDS; kind++)
        record->counts[kind] = thread->counts[kind];
    copy_registers(state, record->registers);

    ULong *end = (ULong *)(record + 1);
    ULong most_frames = VG_MIN(thread->request.frames, MOST_FRAMES);
    record->frame_count = copy_callers(state->guest_RBP, most_frames, end);
    end += record->frame_count;
    record->branch_count = branches_copy(&thread->branches, (Branch *)end);
    end += WORDS(record->branch_count * sizeof(Branch));
    ULong most_bytes = VG_MIN(thread->request.stack_bytes, MOST_STACK_BYTES);
    record->stack_bytes = copy_stack(state->guest_RSP, most_bytes, end);
    end += WORDS(record->stack_bytes);

    record->words = end - (ULong *)record;
    __atomic_store_n(&slot->used, slot->used + record->words, __ATOMIC_RELEASE);
}
