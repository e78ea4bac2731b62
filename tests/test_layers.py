"""scripts/check_layers.py, which keeps the layers, the operating system and x86 in their places."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def check(folder, source, text):
    for name in (source, "base/x.h", "base/linux/x.h", "stage/x.h", "server/x.h", "../include/strata.h"):
        (folder / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "src" / name).write_text(text + "\n" if name == source else "")
    (folder / "docs").mkdir()
    shutil.copy(ROOT / "docs/architecture.md", folder / "docs")
    command = [sys.executable, ROOT / "scripts/check_layers.py", folder]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.returncode, result.stderr


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("stage/x.c", '#include "base/x.h"\n#include "x.h"\n#include <strata.h>'),
        ("stage/x.c", "#include <signal.h>\n#include <zmq.h>\n#include <nettle/sha2.h>"),
        ("base/linux/x.c", '#include <unistd.h>\n#include "base/linux/x.h"\nread(open("/proc/self/maps"));'),
        ("stage/x.c", 'ops->close(a); b.read(); disk_read(); puts("memmem() or asm, in /v1/sys and /system");'),
        ("stage/x.c", "/* Unlike memmem(),\n * /proc and _mm_pause. */ // __m256"),
        ("stage/x_avx2.c", '#include <immintrin.h>\n__m256 a = _mm256_setzero_ps(); __asm__("");'),
        ("stage/x86/x.c", "#include <cpuid.h>\n#ifdef __x86_64__"),
        ("stage/x.cuh", 'asm volatile("trap;");'),
    ],
)
def test_accepts(tmp_path, source, text):
    assert check(tmp_path, source, text) == (0, "")


@pytest.mark.parametrize(
    ("source", "text", "complaint"),
    [
        ("base/x.c", '#include "stage/x.h"', "src/base/x.c:1: base/ includes from stage/"),
        ("base/deep/x.cu", "#include <stage/x.h>", "base/ includes from stage/"),
        ("base/x.c", '#include "../stage/x.h"', "base/ includes from stage/"),
        ("hub/x.c", '#include "server/x.h"', "hub/ includes from server/"),
        ("novel/x.c", '#include "base/x.h"', "src/novel has no row"),
        ("stage/x.c", "#include <unistd.h>", "unistd.h is neither ISO C"),
        ("stage/x_avx2.c", '# include "sys/time.h"', "sys/time.h is neither ISO C"),
        ("stage/x.c", '#include "base/linux/x.h"', "for Linux alone"),
        ("stage/x.c", "/* One,\n * two. */\nf('\"', memmem(a), '\"');", "x.c:3: memmem belongs to the operating"),
        ("stage/x.c", 'f("http://a", strncasecmp(a));', "strncasecmp belongs to the operating"),
        ("stage/x.c", 'f("/proc/meminfo");', "/proc belongs to the operating"),
        ("stage/x.c", '#define A "echo 1 > /sys/kernel"', "/sys belongs to the operating"),
        ("base/x.c", "#include <immintrin.h>", "immintrin.h belongs in a file with x86"),
        ("stage/x.c", "#include <cpuid.h>", "cpuid.h belongs in a file with x86"),
        ("stage/x.c", "_mm_pause();", "_mm_pause belongs in"),
        ("stage/x.c", "__m512i a;", "__m512i belongs in"),
        ("stage/x.c", "__get_cpuid_count();", "__get_cpuid_count belongs in"),
        ("base/x.c", "__builtin_ia32_pause();", "__builtin_ia32_pause belongs in"),
        ("stage/x.c", '__builtin_cpu_supports("avx2");', "__builtin_cpu_supports belongs in"),
        ("stage/x.c", '__asm__("");', "__asm__ belongs in"),
        ("stage/x.cu", "#ifdef __x86_64__", "__x86_64__ belongs in"),
        ("stage/x.c", "#if defined(__AVX2__)", "__AVX2__ belongs in"),
    ],
)
def test_refuses(tmp_path, source, text, complaint):
    folder = tmp_path / "x86"  # Only the path within src/ counts.
    status, message = check(folder, source, text)
    assert status == 1
    assert complaint in message
