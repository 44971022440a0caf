#include "predictor.h"
#include "counts.h"

Predictor *predictor;
Outcome outcomes[OUTCOMES + MOST_INSTRUCTIONS];

/* gshare. Returns 1 if it was wrong. */
static inline ULong predict(UChar *patterns, ULong *history, Addr ip, ULong taken)
{
    static const UChar next_counter[4][2] = {{0, 1}, {0, 2}, {1, 3}, {2, 3}};

    ULong index = ip ^ *history << (PATTERN_BITS - HISTORY_BITS);
    UChar *counter = &patterns[index % (1 << PATTERN_BITS)];
    ULong was = *counter;

    *history = *history << 1 | taken;
    *counter = next_counter[was][taken];
    return was >> 1 ^ taken;
}

static Kinds mispredict(Addr ip, Kinds kinds)
{
    counts_miss(ip, kinds, processor.branch_miss_cycles);
    return kinds;
}

Kinds predictor_conditional(Addr ip, ULong taken)
{
    ULong wrong = predict(predictor->patterns, &predictor->history, ip, taken);
    return wrong ? mispredict(ip, OF_PREDICTOR) : 0;
}

Kinds predictor_indirect(Addr ip, Addr target)
{
    Addr *known = &predictor->targets[ip % TARGETS];
    Addr predicted = *known;

    *known = target;
    return predicted == target ? 0 : mispredict(ip, BIT(BRANCH_MISSES));
}

/* Outcomes wait only while no modelled kind has a limit, so none is enforced here. */
void predictor_catch_up(void)
{
    const Outcome *end = shadow->outcomes_end;
    if (end == outcomes)
        return;

    UChar *const patterns = predictor->patterns;
    ULong history = predictor->history, wrong = 0;
    for (const Outcome *next = outcomes; next < end; next++)
        wrong += predict(patterns, &history, *next >> 1, *next & 1);
    predictor->history = history;
    shadow->outcomes_end = outcomes;

    running.misses[BRANCH_MISSES] += wrong;
    running.misses[CONDITIONAL_MISSES] += wrong;
    running.penalties += wrong * processor.branch_miss_cycles;
}
