use super::*;

fn scan(text: &[u8]) -> Scan {
    Scan::of(text, Branches::Possible)
}

fn names(text: impl AsRef<[u8]>) -> Vec<String> {
    let found = scan(text.as_ref());
    assert_eq!(found.uncacheable_reason, None, "{}", text.as_ref().escape_ascii());
    found.named.into_iter().map(|name| String::from_utf8(name).unwrap()).collect()
}

#[test]
fn every_spelling_of_an_include_is_found() {
    let spellings: &[&[u8]] = &[
        b"#include \"a.h\"",
        b"#include<a.h>",
        b"\xEF\xBB\xBF#include \"a.h\"\r\n",
        b"// caf\xE9\r#include \"a.h\"\r",
        b" /* x */ # /* y\n */ include /* z */ \"a.h\" // w",
        b"#inc\\\nlude \\ \r\n\"a\\\n.h\"",
        b"%:include \"a.h\"",
        b"#include_next <a.h>",
        b"#import \"a.h\"",
        b"#if defined(__has_include) && __has_include (\"a.h\")",
        b"#elif !__has_include_next(<a.h>)",
        b"#if A\nit's dead\n#include \"a.h\"\n#endif",
        b"#define N 1'000 // don't edit gen/*\n#include \"a.h\"",
        b"int n = 0x1p-2'0 + L'\"'; // '/*\n#include \"a.h\"",
        b"#if A\nthe 80's /* and '\n#endif\n#include \"a.h\"\n/* */",
        b"char *s = \"/*\";\n#include \"a.h\"",
        b"char q = '\"'; // /*\n#include \"a.h\"",
    ];
    for text in spellings {
        assert_eq!(names(text), ["a.h"], "{}", text.escape_ascii());
    }
    assert_eq!(names("#include <x//a.h>"), ["x//a.h"]);
}

#[test]
fn comments_and_strings_include_nothing() {
    for text in [
        "// #include \"a.h\" __DATE__",
        "// spliced \\\n#include \"a.h\"",
        "/*\n#include \"a.h\"\n*/",
        "printf(\"#include <a.h> __TIME__\");",
        "#define __has_include(x) 0",
    ] {
        assert!(names(text).is_empty(), "{text}");
    }
}

#[test]
fn what_is_uncertain_is_said() {
    for text in [
        "char *built = __DATE__;",
        "#define NOW __TIME__",
        "#include\u{a0}\"a.h\"",
        "??=include \"a.h\"",
        "// what???/\n/*\n",
        "auto s = R\"(\")\";",
        "#define HAS(x) __has_include(x)",
        "#\0include \"a.h\"",
        "#using <a.h>",
        "#include \"a\\\"b.h\"",
        "#include <a/*b.h>",
        "#include F(<it's/a.h>)",
        "#include F(<a//b.h>)",
        "#include <a'b.h> /* x",
        "#if __has_include(<a/*b*/c.h>)",
        "#if __has_include OPEN \"a.h\")",
        "#define caf\\u00e9 \"a.h\"",
        "#pragma include_alias(\"a.h\", \"b.h\")",
        "#pragma GCC\tdependency \"a.h\"",
        "_Pragma(\"clang module import a\")",
        "__asm__(\".incbin \\\"a.bin\\\"\");",
        "#warning see dir/*\n#include \"a.h\"\n/* */",
    ] {
        assert!(scan(text.as_bytes()).uncacheable_reason.is_some(), "{text}");
    }
    assert!(scan(b"#define HERE __FILE__").uses_own_path);
}

#[test]
fn an_include_is_found_behind_any_text_and_through_any_splices() {
    let mut random = fastrand::Rng::with_seed(crate::base::random::test_seed());
    let pieces = [
        "\"",
        "'",
        "\\",
        "\n",
        "\r",
        "#",
        "//",
        "/*",
        "*/",
        "<",
        "include",
        "if",
        "__has_include(",
        " ",
        "%:",
    ];
    for _ in 0..20_000 {
        let noise: String =
            (0..random.usize(..12)).map(|_| random.choice(pieces).unwrap()).collect();
        let mut line = "#include \"wanted.h\"".to_owned();
        line.insert_str(random.usize(..line.len()), "\\\n");
        let text = format!("{noise};\n*/ ;\n{line}");
        assert_eq!(scan(text.as_bytes()).named.last().unwrap(), b"wanted.h", "{text:?}");
    }
}

#[test]
fn only_branches_that_no_driver_takes_are_left_out() {
    let found = |lines: &str| {
        let lines = lines.replace('V', "__OPENCL_VERSION__").replace(';', "\n");
        names(lines.replace('[', "#include <").replace(']', ">")).concat()
    };
    assert_eq!(found("#ifndef V;[a];#else;[b];#endif;[c]"), "bc");
    assert_eq!(found("#ifdef V;[a];#elif X;[b];#else;[c];#endif"), "a");
    assert_eq!(found("#if X;[a];#elif 0;[b];#elif 1;[c];#else;[d];#endif"), "ac");
    assert_eq!(found("#if 0;#if 1;[a];#else;[b];#endif;__DATE__;#odd;#elifdef X;[c];#endif"), "c");
    assert_eq!(found("#if 0;#elif __has_include(<a>);#endif"), "a");
    assert_eq!(found("#ifdef __cplusplus;[a];#endif;#ifdef _WIN32;[b];#endif"), "ab");

    // Where the structure is in doubt, nothing is left out.
    for lines in [
        "#if 0;[a]",
        "#if 0;[a];#endif;#endif",
        "x #if 0;[a];x #endif",
        "#if 0;/**/#else;[a];#endif",
    ] {
        assert_eq!(found(lines), "a", "{lines}");
    }
    assert!(scan(b"#undef __OPENCL_VERSION__").changes_version);
    assert!(
        !scan(b"#ifndef __OPENCL_VERSION__\n#define __OPENCL_VERSION__ 0\n#endif").changes_version
    );
}
