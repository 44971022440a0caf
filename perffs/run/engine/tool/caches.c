#include "caches.h"
#include "counts.h"

Caches *caches;
Addr backlog[BACKLOG_ENTRIES + MOST_ACCESSES_IN_A_BLOCK];

static SizeT last_level_bytes(void)
{
    return VG_PGROUNDUP(processor.ll.sets * processor.ll.ways * sizeof(ULong));
}

Caches *caches_new(void)
{
    Caches *made = VG_(calloc)("perffs.caches", 1, sizeof(Caches));
    made->l1 = VG_(calloc)("perffs.l1", processor.l1.sets * processor.l1.ways, sizeof(Way));
    made->recent = VG_(calloc)("perffs.recent", processor.l1.sets, sizeof(ULong));
    for (Int i = 0; i < HINTS; i++)
        made->hints[i] = made->l1;

    /* A mapping, so that a large cache costs only the pages that are used. */
    SysRes mapped = VG_(am_mmap_anon_float_valgrind)(last_level_bytes());
    if (sr_isError(mapped))
        VG_(tool_panic)("there is no memory for a thread's caches");
    made->ll = (ULong *)sr_Res(mapped);
    return made;
}

void caches_free(Caches *old)
{
    VG_(am_munmap_valgrind)((Addr)old->ll, last_level_bytes());
    VG_(free)(old->recent);
    VG_(free)(old->l1);
    VG_(free)(old);
}

/* Which way it is cannot be predicted, so the comparisons are not branches. */
static inline Way *oldest_of(Way *set)
{
    Way *oldest = set;
    ULong earliest = set->used_at;
    for (Way *way = set + 1; way < set + processor.l1.ways; way++) {
        ULong used_at = way->used_at;
        oldest = used_at < earliest ? way : oldest;
        earliest = VG_MIN(used_at, earliest);
    }
    return oldest;
}

/* NULL if the line is not in its set. */
static inline Way *way_of(ULong line, Way *set)
{
    /* Of a set's lines with one hint, the latest is the last to be replaced. So if its way has
     * gone to a line with another hint, none of them is left. */
    if (caches->hints[line % HINTS]->line % HINTS != line % HINTS)
        return NULL;
    for (Way *way = set; way < set + processor.l1.ways; way++)
        if (way->line == line)
            return way;
    return NULL;
}

static inline ULong *last_level_set(ULong line)
{
    const Cache *ll = &processor.ll;
    Bool is_power_of_two = !(ll->sets & (ll->sets - 1)); /* and then spares us a division */
    return caches->ll + (is_power_of_two ? line & (ll->sets - 1) : line % ll->sets) * ll->ways;
}

/* These two make the line the most recent of its set, and return whether it was there. */

static inline Bool use_first_level(ULong line, ULong now)
{
    Way *set = caches->l1 + (line & (processor.l1.sets - 1)) * processor.l1.ways;
    Way *found = way_of(line, set);
    Way *way = found ? found : oldest_of(set);
    *way = (Way){line, now};
    caches->hints[line % HINTS] = way;
    return found != NULL;
}

static inline Bool use_last_level(ULong line)
{
    ULong *set = last_level_set(line);
    ULong displaced = line;
    for (ULong way = 0; way < processor.ll.ways; way++) {
        ULong held = set[way];
        set[way] = displaced;
        if (held == line)
            return True;
        displaced = held;
    }
    return False;
}

/* One access at a time */

static void miss_first_level(Addr address, Addr ip, Bool is_store)
{
    Kinds kinds = BIT(L1_MISSES) | BIT(is_store ? L1_STORE_MISSES : L1_LOAD_MISSES);
    ULong cycles = processor.l1.miss_cycles;
    Touch touch = {address, LEVEL_LL};

    if (!use_last_level(address >> processor.line_bits)) {
        kinds |= BIT(LL_MISSES) | BIT(is_store ? LL_STORE_MISSES : LL_LOAD_MISSES);
        cycles += processor.ll.miss_cycles;
        touch.level = LEVEL_MEMORY;
    }
    counts_miss(ip, kinds, cycles);
    if (is_store)
        running.latest.store = touch;
    else
        running.latest.load = touch;
    running.latest.store_first = is_store;
}

void caches_access(Addr address, ULong is_store, Addr ip)
{
    ULong line = address >> processor.line_bits, now = ++caches->now;
    Way *hint = caches->hints[line % HINTS];

    caches->recent[line & (processor.l1.sets - 1)] = line;
    if (hint->line == line)
        hint->used_at = now;
    else if (!use_first_level(line, now))
        miss_first_level(address, ip, is_store);
}

/* The backlog */

static inline Addr address_of(Addr entry)
{
    return entry & ~STORE_MARK;
}

/* Leaves only the misses of the first level in the backlog, and returns their end.
 *
 * Each hint is read one access early. Read after the store of the access before, it would have to
 * wait for that store's address, and a hit would take twice as long. */
static Addr *drop_hits(const Addr *end)
{
    const ULong line_bits = processor.line_bits;
    Way *const *hints = caches->hints;
    ULong now = caches->now;
    Addr *kept = backlog;

    ULong line = address_of(backlog[0]) >> line_bits;
    Way *hint = hints[line % HINTS];
    for (const Addr *entry = backlog; entry < end; entry++) {
        ULong next_line = address_of(entry[1]) >> line_bits; /* past the end, it is not used */
        Way *next_hint = hints[next_line % HINTS];
        now++;
        if (LIKELY(hint->line == line)) {
            hint->used_at = now;
        } else if (*entry != NO_ACCESS) {
            if (!use_first_level(line, now))
                *kept++ = *entry;
            next_hint = hints[next_line % HINTS]; /* it may just have changed */
        }
        line = next_line;
        hint = next_hint;
    }
    caches->now = now;
    return kept;
}

/* There is a backlog only while no modelled kind has a limit, so none is enforced here. */
static void count_misses(const Addr *end)
{
    ULong l1 = end - backlog, l1_stores = 0, ll = 0, ll_stores = 0;
    for (const Addr *miss = backlog; miss < end; miss++) {
        ULong is_store = (*miss & STORE_MARK) != 0;
        ULong misses_again = !use_last_level(address_of(*miss) >> processor.line_bits);
        l1_stores += is_store;
        ll += misses_again;
        ll_stores += misses_again & is_store;
    }
    running.misses[L1_MISSES] += l1;
    running.misses[L1_LOAD_MISSES] += l1 - l1_stores;
    running.misses[L1_STORE_MISSES] += l1_stores;
    running.misses[LL_MISSES] += ll;
    running.misses[LL_LOAD_MISSES] += ll - ll_stores;
    running.misses[LL_STORE_MISSES] += ll_stores;
    running.penalties += l1 * processor.l1.miss_cycles + ll * processor.ll.miss_cycles;
}

void caches_catch_up(void)
{
    if (shadow->accesses_end == backlog)
        return;
    count_misses(drop_hits(shadow->accesses_end));
    shadow->accesses_end = backlog;
    VG_(memset)(caches->recent, 0, processor.l1.sets * sizeof(ULong)); /* it was not kept up */
}
