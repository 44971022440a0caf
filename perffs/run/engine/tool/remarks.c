#include "remarks.h"
#include "link.h"

#define STANDARD_ERROR 2

static HChar kept[4096];
static SizeT length;

void remarks_forget(void)
{
    length = 0;
}

static UInt keep(const HChar *format, va_list arguments)
{
    UInt added = VG_(vsnprintf)(kept + length, sizeof kept - length, format, arguments);
    length = VG_MIN(length + added, sizeof kept - 1);
    return added;
}

static void say_kept(void)
{
    VG_(write)(STANDARD_ERROR, kept, length);
    remarks_forget();
}

UInt WRAPPED(message)(VgMsgKind kind, const HChar *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    UInt added = keep(format, arguments);
    va_end(arguments);
    return added;
}

/* It prints this way only when it is about to give up. */
UInt WRAPPED(printf)(const HChar *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    UInt added = keep(format, arguments);
    va_end(arguments);
    say_kept();
    return added;
}

/* The program's own exit does not come this way. */
void ORIGINAL(exit)(Int status);

void WRAPPED(exit)(Int status)
{
    say_kept();
    link_call(CALL_GIVE_UP, 0);
    ORIGINAL(exit)(EXIT_CANNOT_RUN);
}

void WRAPPED(unimplemented)(const HChar *what, ...)
{
    WRAPPED(exit)(EXIT_CANNOT_RUN);
}
