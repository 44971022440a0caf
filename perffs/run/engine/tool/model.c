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

static inline Bool is_in_last_level(ULong line)
{
    const Cache *ll = &processor.ll;
    Bool is_power_of_two = !(ll->sets & (ll->sets - 1)); /* and then spares us a division */
    ULong set = is_power_of_two ? line & (ll->sets - 1) : line % ll->sets;
    return use_line(model->ll + set * ll->ways, ll->ways, line);
}

static void miss_l1(Addr address, Addr ip, Bool is_store)
{
    Kinds kinds = BIT(L1_MISSES) | BIT(is_store ? L1_STORE_MISSES : L1_LOAD_MISSES);
    ULong cycles = processor.l1.miss_cycles;
    Level level = LEVEL_LL;

    if (!is_in_last_level(address >> processor.line_bits)) {
        kinds |= BIT(LL_MISSES) | BIT(is_store ? LL_STORE_MISSES : LL_LOAD_MISSES);
        cycles += processor.ll.miss_cycles;
        level = LEVEL_MEMORY;
    }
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

static inline __attribute__((always_inline)) Addr *drop_hits(const Addr *end, ULong ways)
{
    const ULong line_bits = processor.line_bits, last_set = processor.l1.sets - 1;
    ULong *const l1 = model->l1;
    Addr *kept = backlog.entries;
    for (const Addr *next = backlog.entries; next < end; next++) {
        Addr entry = *kept = *next;
        ULong line = address_of(entry) >> line_bits, displaced = line;
        ULong *set = l1 + (line & last_set) * ways;
        ULong searching = ~0ULL; /* use_line, with a mask in place of its return */
#pragma GCC unroll 12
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

/* There is a backlog only while no modelled kind has a limit, so none is enforced here. */
static void count_misses(const Addr *end)
{
    ULong l1 = end - backlog.entries, l1_stores = 0, ll = 0, ll_stores = 0;
    for (const Addr *miss = backlog.entries; miss < end; miss++) {
        ULong is_store = *miss >> 63;
        ULong misses_again = !is_in_last_level(address_of(*miss) >> processor.line_bits);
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

void model_catch_up(void)
{
    if (backlog.end == backlog.entries)
        return;
    const Addr *end = drop_most_recent(backlog.end);
    /* For the usual numbers of ways, the compiler gets to unroll the search. */
    ULong ways = processor.l1.ways;
    end = ways == 8 ? drop_hits(end, 8) : ways == 12 ? drop_hits(end, 12) : drop_hits(end, ways);
    count_misses(end);
    backlog.end = backlog.entries;
}

static Kinds mispredict(Addr ip, Kinds kinds)
{
    if (running.latest.ip != ip)
        running.latest = (Latest){.ip = ip};
    counts_miss(kinds, processor.branch_miss_cycles);
    return kinds;
}

/* gshare. Returns 1 if it was wrong. */
static inline ULong predict(Addr ip, ULong taken)
{
    static const UChar next_counter[4][2] = {{0, 1}, {0, 2}, {1, 3}, {2, 3}};

    ULong history = model->history;
    ULong index = ip ^ history << (PATTERN_BITS - HISTORY_BITS);
    UChar *counter = &model->patterns[index % LENGTH(model->patterns)];
    ULong predicted = *counter >> 1;

    model->history = history << 1 | taken;
    *counter = next_counter[*counter][taken];
    return predicted ^ taken;
}

Kinds model_conditional(Addr ip, ULong taken)
{
    return predict(ip, taken) ? mispredict(ip, OF_PREDICTOR) : 0;
}

Kinds model_conditional_without_limits(Addr ip, ULong taken)
{
    ULong wrong = predict(ip, taken);
    running.misses[BRANCH_MISSES] += wrong;
    running.misses[CONDITIONAL_MISSES] += wrong;
    running.penalties += wrong * processor.branch_miss_cycles;
    return wrong * OF_PREDICTOR;
}

Kinds model_indirect(Addr ip, Addr target)
{
    Addr *known = &model->targets[ip % TARGETS];
    Addr predicted = *known;

    *known = target;
    return predicted == target ? 0 : mispredict(ip, BIT(BRANCH_MISSES));
}
