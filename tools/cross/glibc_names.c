/* What Debian's static zlib, SQLite and OpenSSL call that musl lacks, so that the CPython which
 * musl_python.sh builds can use them. pyworkq itself calls none of these. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/select.h>
#include <syslog.h>

#define WITH_ARGUMENTS_AFTER(last, call)                                                           \
    va_list arguments;                                                                             \
    va_start(arguments, last);                                                                     \
    int result = (call);                                                                           \
    va_end(arguments);                                                                             \
    return result

void *__memcpy_chk(void *to, const void *from, size_t size, size_t room) {
    return memcpy(to, from, size);
}

void *__memset_chk(void *to, int byte, size_t size, size_t room) {
    return memset(to, byte, size);
}

char *__strcat_chk(char *to, const char *from, size_t room) {
    return strcat(to, from);
}

int __vsnprintf_chk(char *to, size_t size, int flag, size_t room, const char *format, va_list all) {
    return vsnprintf(to, size, format, all);
}

int __snprintf_chk(char *to, size_t size, int flag, size_t room, const char *format, ...) {
    WITH_ARGUMENTS_AFTER(format, vsnprintf(to, size, format, arguments));
}

int __sprintf_chk(char *to, int flag, size_t room, const char *format, ...) {
    WITH_ARGUMENTS_AFTER(format, vsprintf(to, format, arguments));
}

int __vfprintf_chk(FILE *to, int flag, const char *format, va_list all) {
    return vfprintf(to, format, all);
}

int __fprintf_chk(FILE *to, int flag, const char *format, ...) {
    WITH_ARGUMENTS_AFTER(format, vfprintf(to, format, arguments));
}

int __syslog_chk(int priority, int flag, const char *format, ...) {
    WITH_ARGUMENTS_AFTER(format, (vsyslog(priority, format, arguments), 0));
}

long __fdelt_chk(long descriptor) {
    return descriptor / NFDBITS;
}

int fcntl64(int descriptor, int command, ...) {
    WITH_ARGUMENTS_AFTER(command, fcntl(descriptor, command, va_arg(arguments, void *)));
}

/* Only OpenSSL's asynchronous engines switch contexts, and they check for failure. */
int getcontext(void *context) {
    return -1;
}

int setcontext(const void *context) {
    return -1;
}

void makecontext(void *context, void (*function)(void), int count, ...) {}
