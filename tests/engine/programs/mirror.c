/* Prints what a program can see of itself, and ends as its first argument says. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

static void print_file(const char *path)
{
    FILE *file = fopen(path, "r");
    for (int byte; (byte = getc(file)) != EOF;)
        putchar(byte ? byte : '|');
    puts("");
}

/* The files that are mapped as code, and the stack. */
static void print_mappings(void)
{
    char line[4200], permissions[8], name[4100];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) {
        strcpy(name, "anonymous");
        sscanf(line, "%*s %7s %*s %*s %*s %4096s", permissions, name);
        if ((permissions[2] == 'x' && name[0] != '[') || !strcmp(name, "[stack]"))
            printf("mapped: %s %s\n", permissions, name);
    }
}

int main(int argc, char **argv)
{
    char path[4096] = "";
    for (int i = 0; i < argc; i++)
        printf("argument: %s\n", argv[i]);
    for (char **variable = environ; *variable; variable++)
        printf("variable: %s\n", *variable);
    printf("executed as: %s\n", (char *)getauxval(AT_EXECFN));
    if (readlink("/proc/self/exe", path, sizeof path - 1) > 0)
        printf("executable: %s\n", path);
    print_file("/proc/self/comm");
    print_file("/proc/self/cmdline");
    print_file("/proc/self/environ");
    print_mappings();
    printf("next descriptor: %d\n", dup(0));
    fflush(stdout);

    if (!strcmp(argv[1], "crash"))
        *(volatile int *)0 = 0;
    return atoi(argv[1]);
}
