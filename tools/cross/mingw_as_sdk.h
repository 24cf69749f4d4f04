/* Microsoft's headers cannot be had on Linux, so clang-cl is given mingw-w64's. Those expect GCC,
 * and are read first, under its name. The code that follows sees Microsoft's compiler alone. */
#pragma clang system_header
#pragma push_macro("_MSC_VER")
#undef _MSC_VER
#define __GNUC__ 12
#define __GNUC_MINOR__ 0
#define __MINGW32__ 1
#define __declspec __declspec

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <intrin.h>
#include <inttypes.h>
#include <io.h>
#include <math.h>
#include <process.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <wchar.h>
#include <windows.h>

unsigned char _InterlockedCompareExchange128(__int64 volatile *, __int64, __int64, __int64 *);

#define __INTRIN_H /* clang's own would now declare them again */
#undef __GNUC__
#undef __GNUC_MINOR__
#undef __MINGW32__
#undef __MINGW64__
#pragma pop_macro("_MSC_VER")
