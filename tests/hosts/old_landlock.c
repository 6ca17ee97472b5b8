/* Makes Landlock look as it is in Linux 5.15, for which Debian has no package. A program that believes this does not
   ask for the right to move files between folders, and a newer kernel then refuses such moves as that one does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/landlock.h>
#include <sys/syscall.h>

static long (*real)(long, ...);

__attribute__((constructor)) static void find_real(void) {
    real = dlsym(RTLD_NEXT, "syscall");
}

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (number == SYS_landlock_create_ruleset && (int)c == LANDLOCK_CREATE_RULESET_VERSION) {
        return 1;
    }
    return real(number, a, b, c, d, e, f);
}
