#include "model.h"
#include "counts.h"

Model *model;
Processor processor;
Backlog backlog = {.end = backlog.entries};

static SizeT bytes_for(const Cache *cache)
{
    return VG_PGROUNDUP(cache->sets * cache->ways * sizeof(ULong));
}

/* A mapping, so that a large cache costs only the pages that are used. */
static ULong *new_cache(const Cache *cache)
{
    SysRes mapped = VG_(am_mmap_anon_float_valgrind)(bytes_for(cache));
    if (sr_isError(mapped))
        VG_(tool_panic)("there is no memory for a thread's caches");
    return (ULong *)sr_Res(mapped);
}

Model *model_new(void)
{
    Model *made = VG_(calloc)("perffs.model", 1, sizeof(Model));
    made->recent = VG_(calloc)("perffs.recent", processor.l1.sets, sizeof(ULong));
    made->l1 = new_cache(&processor.l1);
    made->ll = new_cache(&processor.ll);
    return made;
}

void model_free(Model *old)
{
    VG_(free)(old->recent);
    VG_(am_munmap_valgrind)((Addr)old->l1, bytes_for(&processor.l1));
    VG_(am_munmap_valgrind)((Addr)old->ll, bytes_for(&processor.ll));
    VG_(free)(old);
}

/* Makes the line the most recent of its set. Returns whether it was there. */
static inline Bool use_line(ULong *set, ULong ways, ULong line)
{
    ULong displaced = line;
    for (ULong way = 0; way < ways; way++) {
        ULong held = set[way];
        set[way] = displaced;
        if (held == line)
            return True;
        displaced = held;
    }
    return False;
}

static void miss_l1(Addr address, Addr ip, Bool is_store)
{
    const Cache *ll = &processor.ll;
    ULong line = address >> processor.line_bits;
    Kinds kinds = BIT(L1_MISSES) | BIT(is_store ? L1_STORE_MISSES : L1_LOAD_MISSES);
    ULong cycles = processor.l1.miss_cycles;
    Level level = LEVEL_LL;

    if (!use_line(model->ll + line % ll->sets * ll->ways, ll->ways, line)) {
        kinds |= BIT(LL_MISSES) | BIT(is_store ? LL_STORE_MISSES : LL_LOAD_MISSES);
        cycles += ll->miss_cycles;
        level = LEVEL_MEMORY;
    }
    if (ip) /* the backlog keeps none */
        running.latest = (Latest){ip, address, level, is_store};
    counts_miss(kinds, cycles);
}

void model_access(Addr address, ULong is_store, Addr ip)
{
    ULong line = address >> processor.line_bits;
    ULong set = line & (processor.l1.sets - 1);
    model->recent[set] = line;
    if (!use_line(model->l1 + set * processor.l1.ways, processor.l1.ways, line))
        miss_l1(address, ip, is_store);
}

static inline Addr address_of(Addr entry)
{
    return entry ^ ((Long)entry >> 63);
}

/* The next two sift the backlog in place, and return its new end. Whether an access hits is what
 * the host's CPU cannot predict either, so they take care not to branch on it. */

static Addr *drop_most_recent(const Addr *end)
{
    const ULong line_bits = processor.line_bits, last_set = processor.l1.sets - 1;
    ULong *const recent = model->recent;
    Addr *kept = backlog.entries;
    for (const Addr *next = backlog.entries; next < end; next++) {
        Addr entry = *kept = *next;
        if (entry == NO_ACCESS)
            continue;
        ULong line = address_of(entry) >> line_bits;
        kept += recent[line & last_set] != line;
        recent[line & last_set] = line;
    }
    return kept;
}

static Addr *drop_hits(const Addr *end)
{
    const ULong line_bits = processor.line_bits, last_set = processor.l1.sets - 1;
    const ULong ways = processor.l1.ways;
    Addr *kept = backlog.entries;
    for (const Addr *next = backlog.entries; next < end; next++) {
        Addr entry = *kept = *next;
        ULong line = address_of(entry) >> line_bits, displaced = line;
        ULong *set = model->l1 + (line & last_set) * ways;
        ULong searching = ~0ULL; /* use_line, with a mask in place of its return */
        for (ULong way = 0; way < ways; way++) {
            ULong held = set[way];
            set[way] = held ^ ((held ^ displaced) & searching);
            searching &= -(ULong)(held != line);
            displaced = held;
        }
        kept += searching & 1;
    }
    return kept;
}

void model_catch_up(void)
{
    if (backlog.end == backlog.entries)
        return;
    const Addr *end = drop_hits(drop_most_recent(backlog.end));
    for (const Addr *miss = backlog.entries; miss < end; miss++)
        miss_l1(address_of(*miss), 0, (Long)*miss < 0);
    backlog.end = backlog.entries;
}

static Kinds mispredict(Addr ip, Kinds kinds)
{
    if (running.latest.ip != ip)
        running.latest = (Latest){.ip = ip};
    counts_miss(kinds, processor.branch_miss_cycles);
    return kinds;
}

/* gshare */
Kinds model_conditional(Addr ip, ULong taken)
{
    static const UChar next_counter[4][2] = {{0, 1}, {0, 2}, {1, 3}, {2, 3}};

    ULong index = ip ^ model->history << (PATTERN_BITS - HISTORY_BITS);
    UChar *counter = &model->patterns[index % LENGTH(model->patterns)];
    ULong predicted = *counter >> 1;

    *counter = next_counter[*counter][taken];
    model->history = model->history << 1 | taken;
    return predicted == taken ? 0 : mispredict(ip, OF_PREDICTOR);
}

Kinds model_indirect(Addr ip, Addr target)
{
    Addr *known = &model->targets[ip % TARGETS];
    Addr predicted = *known;

    *known = target;
    return predicted == target ? 0 : mispredict(ip, BIT(BRANCH_MISSES));
}
