"""Outside base/os/, the libraries use only what C11 and POSIX.1-2008 define."""

import re
import unittest

from support import BUILD, SOURCE, run

FOLDERS = ["base", "ir", "lower", "device_arena", "tensor", "mpi"]

STANDARD_HEADER_LIST = """
    assert.h complex.h ctype.h dirent.h dlfcn.h errno.h fcntl.h fenv.h float.h inttypes.h limits.h
    locale.h math.h pthread.h sched.h semaphore.h signal.h stdalign.h stdarg.h stdatomic.h stdbool.h
    stddef.h stdint.h stdio.h stdlib.h string.h strings.h sys/resource.h sys/stat.h sys/types.h
    sys/wait.h time.h unistd.h
"""
STANDARD_HEADERS = STANDARD_HEADER_LIST.split()

# The project's own, its dependencies' and the compiler's.
OTHER_HEADERS = (
    r"(stepmark|vulkan|spirv)/.*|(jansson|xxhash|uthash|utlist|mpi|immintrin|arm_neon)\.h"
)

# POSIX has these, but base/os.h does more with them, or some systems lack them.
LEFT_TO_OS_H = {
    "clock_gettime",
    "pthread_cond_timedwait",
    "pthread_create",
    "pthread_mutex_timedlock",
    "sem_timedwait",
    "sysconf",
}


def portable_sources():
    for folder in FOLDERS:
        for path in sorted((SOURCE / folder).rglob("*.[ch]")):
            name = path.relative_to(SOURCE).as_posix()
            if not re.match(r"base/os[./]", name):
                yield name, path.read_text(encoding="utf-8")


def calls_in(*files):
    """Pairs of an object file outside base/os/ and a name that it takes from elsewhere."""
    for line in run("nm", "--portability", "-A", "--undefined-only", *files).stdout.splitlines():
        place, name = line.split()[:2]
        if "base_os_" not in place:
            yield place.rsplit("/", 1)[-1], name.removesuffix("64")


def standard_names():
    source = "".join(f"#include <{header}>\n" for header in STANDARD_HEADERS)
    strict = ["cc", "-std=c11", "-D_XOPEN_SOURCE=700", "-E", "-x", "c", "-"]
    return set(re.findall(r"\w+", run(*strict, input=source).stdout))


class Portability(unittest.TestCase):
    def test_no_source_includes_a_header_of_one_system(self):
        strays = [
            f"{name} includes {header}"
            for name, text in portable_sources()
            for header in re.findall(r"^\s*#\s*include\s*<(.*)>", text, re.MULTILINE)
            if header not in STANDARD_HEADERS and not re.fullmatch(OTHER_HEADERS, header)
        ]
        self.assertEqual(strays, [])

    def test_no_source_names_a_path_or_a_feature_of_one_system(self):
        pattern = r'"/(?:proc|sys|dev)\b|\b__(?:linux|GLIBC)\w*|\bO_(?:PATH|TMPFILE)\b|%m\b'
        strays = [
            f"{name} has {found}"
            for name, text in portable_sources()
            for found in re.findall(pattern, text)
        ]
        self.assertEqual(strays, [])

    def test_no_object_calls_a_function_of_one_system(self):
        libc = run("cc", "-print-file-name=libc.so.6").stdout.strip()
        listed = run("nm", "--portability", "--dynamic", "--defined-only", libc).stdout
        # Names that start with an underscore are the compiler's and the C library's own doing.
        in_libc = set(re.findall(r"^([a-z]\w*)", listed, re.MULTILINE))
        forbidden = (in_libc - standard_names() - {"bcmp"}) | LEFT_TO_OS_H  # clang makes a bcmp
        self.assertLessEqual({"sched_getaffinity", "memfd_create"}, forbidden)
        calls = list(calls_in(BUILD / "libstepmark.a", *BUILD.glob("mpi/*.p/*.o")))
        self.assertIn("malloc", {name for _, name in calls})
        self.assertEqual([call for call in calls if call[1] in forbidden], [])
