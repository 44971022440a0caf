#include "model.h"
#include "counts.h"

Model *model;
Processor processor;

static ULong *new_cache(const Cache *cache)
{
    return VG_(calloc)("perffs.cache", cache->sets * cache->ways, sizeof(ULong));
}

Model *model_new(void)
{
    Model *made = VG_(calloc)("perffs.model", 1, sizeof(Model));
    made->l1 = new_cache(&processor.l1);
    made->ll = new_cache(&processor.ll);
    return made;
}

void model_free(Model *old)
{
    VG_(free)(old->l1);
    VG_(free)(old->ll);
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
    running.latest = (Latest){ip, address, level, is_store};
    counts_miss(kinds, cycles);
}

static inline void access(Addr address, Addr ip, Bool is_store)
{
    const Cache *l1 = &processor.l1;
    ULong line = address >> processor.line_bits;
    if (!use_line(model->l1 + (line & (l1->sets - 1)) * l1->ways, l1->ways, line))
        miss_l1(address, ip, is_store);
}

void model_load(Addr address, Addr ip)
{
    access(address, ip, False);
}

void model_store(Addr address, Addr ip)
{
    access(address, ip, True);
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
