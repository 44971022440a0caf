#include "link.h"
#include "maps.h"

#define SLOT_BYTES VG_PGROUNDUP(sizeof(Slot))

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_SEQ_CST)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)
/* x86 keeps stores in order, and loads too. Only the compiler has to be told. */
#define KEEP_ORDER() __atomic_signal_fence(__ATOMIC_SEQ_CST)

Int link_given_fd = -1;

Long link_call(Call call, ULong argument)
{
    Long result;
    do
        result = system_call(__NR_ioctl, -1, call, argument);
    while (result == -VKI_EINTR);
    return result;
}

/* For the mappings that the daemon announces. */
static void name_memory(Slot *slot)
{
    extern HChar __executable_start[], _end[];
    const ULong arena_bytes = 16ULL << 30;

    slot->image = (Range){(Addr)__executable_start, VG_PGROUNDUP(_end) + VKI_PAGE_SIZE};
    /* Valgrind allocates upwards from an address just above a multiple of that size. */
    Addr start = VG_ROUNDDN(slot, arena_bytes);
    slot->arena = (Range){start, start + arena_bytes};
    slot->heap = VG_(brk_base);
    slot->stack = first_stack;
}

Slot *link_open(void)
{
    Long fd = link_given_fd >= 0 ? link_given_fd : link_call(CALL_HELLO, VERSION);
    link_given_fd = -1;
    if (fd < 0)
        VG_(exit)(EXIT_CANNOT_RUN); /* the daemon has said why, or is gone */

    SysRes mapped =
        VG_(am_shared_mmap_file_float_valgrind)(SLOT_BYTES, VKI_PROT_READ | VKI_PROT_WRITE, fd, 0);
    VG_(close)(fd);
    if (sr_isError(mapped))
        VG_(tool_panic)("a thread's slot cannot be mapped");

    Slot *slot = (Slot *)sr_Res(mapped);
    name_memory(slot);
    return slot;
}

void link_close(Slot *slot)
{
    VG_(am_munmap_valgrind)((Addr)slot, SLOT_BYTES);
}

Bool link_sync(Slot *slot)
{
    Long answer = link_call(CALL_SYNC, 0);
    if (answer < 0) { /* there is no daemon to do this */
        slot->used = 0;
        slot->generation &= ~1ULL;
    }
    return answer > 0;
}

void link_publish(Slot *slot, const ULong counts[KINDS], Addr ip)
{
    STORE(slot->sequence, slot->sequence + 1);
    KEEP_ORDER();
    for (Kind kind = 0; kind < KINDS; kind++)
        slot->counts[kind] = counts[kind];
    slot->ip = ip;
    STORE(slot->sequence, slot->sequence + 1);
}

Bool link_is_held(const Slot *slot)
{
    return LOAD(slot->generation) % 2;
}

/* The daemon makes the generation odd and then looks at `running`; we do the reverse. With a
 * fence between the two steps on each side, at least one sees what the other wrote. */
Bool link_enter(Slot *slot)
{
    __atomic_store_n(&slot->running, 1, __ATOMIC_SEQ_CST);
    if (!link_is_held(slot))
        return True;
    link_leave(slot);
    return False;
}

void link_leave(Slot *slot)
{
    STORE(slot->running, 0);
}

Bool link_take_request(Slot *slot, ULong *generation, Request *request)
{
    ULong seen = LOAD(slot->generation);
    if (seen == *generation || seen % 2)
        return False;

    Request copy = slot->request;
    KEEP_ORDER();
    if (LOAD(slot->generation) != seen)
        return False;
    *request = copy;
    *generation = seen;
    return True;
}
