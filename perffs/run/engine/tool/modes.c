#include "modes.h"

Modes modes = {.counted = BIT(INSTRUCTIONS)};

void modes_meet(const Request *request)
{
    Kinds limited = 0;
    for (ULong i = 0; i < request->alarm_count; i++)
        limited |= BIT(request->alarms[i].kind);
    Kinds wanted = request->counted;

    Modes old;
    VG_(memcpy)(&old, &modes, sizeof modes);
    modes.counted |= (wanted | limited) & EXACT;
    modes.tested |= limited ? (limited & EXACT) | BIT(INSTRUCTIONS) : 0;
    modes.caches |= (wanted & (OF_CACHES | BIT(CYCLES))) != 0;
    modes.predictor |= (wanted & (OF_PREDICTOR | BIT(CYCLES))) != 0;
    modes.misses_can_stop |= (limited & ~EXACT) != 0;
    modes.branches |= request->branch_filter != 0;
    if (VG_(memcmp)(&old, &modes, sizeof modes))
        VG_(discard_translations)(VKI_PAGE_SIZE, 1ULL << 47, "perffs");
}
