//! What is different on Windows.

use std::os::windows::ffi::OsStrExt;
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;
use std::{fs, ptr};

use windows_sys::Win32::Security::Authorization::{
    ConvertSecurityDescriptorToStringSecurityDescriptorA,
    ConvertStringSecurityDescriptorToSecurityDescriptorA,
};
use windows_sys::Win32::Security::{DACL_SECURITY_INFORMATION, GetFileSecurityW, SetFileSecurityW};
use windows_sys::Win32::Storage::FileSystem::FILE_SHARE_READ;
use windows_sys::Win32::System::Threading::{OpenProcess, PROCESS_TERMINATE, TerminateProcess};

use crate::support::*;

fn sandbox() -> Sandbox {
    Sandbox::on(Driver::Intel)
}

#[test]
fn windowss_spellings_of_a_path_hide_no_header() {
    for (operand, options, header) in [
        ("<v.h>", r"-I my\ headers", "my headers/v.h"),
        ("<v.h>", r"-I inc\deep", "inc/deep/v.h"),
        (r#""INC\V.H""#, "", "inc/v.h"),
        (r#""/v.h""#, "-Iinc", "inc/v.h"),
    ] {
        let sandbox = sandbox();
        sandbox.write("k.cl", including(operand));
        assert_tracked(&sandbox, header, || sandbox.app_with(&["k.cl", "--options", options]));
    }
}

#[test]
fn unixs_system_folders_on_the_current_drive_are_tracked() {
    let sandbox = sandbox();
    // Wine takes these for Unix's own. On Windows the sandbox must be on our current drive.
    ["/usr/include", "/tmp"].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    let far = tempfile::tempdir_in(fs::canonicalize("/tmp").unwrap()).unwrap();
    let name = far.path().file_name().unwrap().display();
    sandbox.write("k.cl", including(&format!("<../../tmp/{name}/v.h>")));
    let header = far.path().canonicalize().unwrap().join("v.h");
    assert_tracked(&sandbox, header.to_str().unwrap(), || sandbox.app("k.cl"));
}

#[test]
fn variables_have_no_letter_case() {
    let mut sandbox = sandbox();
    sandbox.write("k.cl", kernel_of_optional("__FAST_RELAXED_MATH__"));
    assert_built(&sandbox.app("k.cl"), "source", 0);
    assert_built(&sandbox.set("cl_config_use_fast_relaxed_math", "True").app("k.cl"), "source", 1);

    sandbox.write("k.cl", including("<v.h>"));
    sandbox.set("Opencl_Program_Compile_Options", "-Iinc");
    assert_tracked(&sandbox, "inc/v.h", || sandbox.app("k.cl"));
}

#[test]
fn headers_in_memory_that_differ_only_in_letter_case_are_refused() {
    let sandbox = sandbox();
    sandbox.write("k.cl", including("<V.h>"));
    let report =
        sandbox.app_with(&["k.cl", "--header=V.h=#define V 1", "--header=v.h=#define V 2"]);
    assert_says(&report["message"], "the same file as another");
}

#[test]
fn paths_from_canonicalize_work_everywhere() {
    let mut sandbox = sandbox();
    let root = sandbox.work("").canonicalize().unwrap();
    assert!(root.to_str().unwrap().starts_with(r"\\?\"));
    sandbox.set("OPENCL_CACHE_DIR", root.join("cache"));
    sandbox
        .write("src/k.cl", format!("#include \"../a.h\"\n#include <m.h>\n{}", including("<v.h>")));
    sandbox.write("a.h", "");
    let [file, folder] = ["src/k.cl", "my inc"].map(|name| root.join(name).display().to_string());
    let arguments = [&file, "--include-dir", &folder, "--header=m.h=", "--worker"];
    assert_tracked(&sandbox, "my inc/v.h", || sandbox.app_with(&arguments));
}

fn wide(path: &Path) -> Vec<u16> {
    path.as_os_str().encode_wide().chain([0]).collect()
}

fn open_to_everyone(path: &Path) {
    let (text, mut list) = (c"D:(A;OICI;FA;;;WD)".as_ptr().cast(), ptr::null_mut());
    // SAFETY: the strings end in a NUL.
    unsafe {
        ConvertStringSecurityDescriptorToSecurityDescriptorA(
            text,
            1,
            &raw mut list,
            ptr::null_mut(),
        );
        assert_ne!(SetFileSecurityW(wide(path).as_ptr(), DACL_SECURITY_INFORMATION, list), 0);
    }
}

/// Whether its access list names everyone, for any right.
fn admits_everyone(path: &Path) -> bool {
    let (mut list, mut size, mut text) = ([0_u64; 512], 0, ptr::null_mut());
    let (list, part) = (list.as_mut_ptr().cast(), DACL_SECURITY_INFORMATION);
    // SAFETY: the buffer is as large as the call is told, and the text ends in a NUL.
    unsafe {
        assert_ne!(GetFileSecurityW(wide(path).as_ptr(), part, list, 4096, &raw mut size), 0);
        ConvertSecurityDescriptorToStringSecurityDescriptorA(
            list,
            1,
            part,
            &raw mut text,
            ptr::null_mut(),
        );
        std::ffi::CStr::from_ptr(text.cast()).to_string_lossy().contains(";WD)")
    }
}

#[test]
fn a_new_folder_is_private_and_an_open_one_must_be_allowed() {
    let mut sandbox = sandbox();
    let open = sandbox.path("open");
    fs::create_dir(&open).unwrap();
    open_to_everyone(&open);
    assert_eq!(sandbox.set("OPENCL_CACHE_DIR", open.join("new")).app("k.cl")["saved"], "saved");
    assert!(admits_everyone(&open) && !admits_everyone(&open.join("new")));

    sandbox.set("OPENCL_CACHE_DIR", &open);
    assert_built_with_one_warning(&sandbox.run("k.cl k.cl"), "can be written by other users");
    assert_eq!(sandbox.app("k.cl --shared")["saved"], "saved");
    assert!(admits_everyone(&open.join("opencl-cache-v1/entries")));
}

#[test]
fn a_bundle_that_everyone_can_write_is_passed_over() {
    let mut sandbox = sandbox();
    sandbox.app("k.cl");
    sandbox.tool("bundle --output k.bundle");
    sandbox.empty_cache();
    open_to_everyone(&sandbox.work("k.bundle"));
    sandbox.set("OPENCL_CACHE_PREBUILT", "k.bundle").set("OPENCL_CACHE_MODE", "read-only");
    assert_built_with_one_warning(&sandbox.run("k.cl k.cl"), "can be written by all users");
}

#[test]
fn a_save_that_hangs_is_given_up_and_holds_no_pipe_of_the_application() {
    let mut sandbox = sandbox();
    // This returns only when no process holds the application's output any more.
    let report = sandbox.hold("sizes:hang").app("k.cl --worker");
    assert_built(&report, "source", 42);
    assert_says(&report["saved"], "given up");
}

#[test]
fn a_worker_ended_from_outside_proves_nothing() {
    const CONTROL_C: u32 = 0xC000_013A;
    const LOG_OFF: u32 = 0x4001_0004;
    for (step, status) in [("compile", 0), ("sizes", 1), ("sizes", CONTROL_C), ("sizes", LOG_OFF)] {
        let mut sandbox = sandbox();
        let app = sandbox.hold(&format!("{step}:hang")).start("k.cl --worker");
        let worker = sandbox.await_call(step);
        // SAFETY: a handle that could not be had makes the second call fail.
        let has_ended =
            unsafe { TerminateProcess(OpenProcess(PROCESS_TERMINATE, 0, worker), status) };
        assert_ne!(has_ended, 0);
        sandbox.release();
        let run = app.finish();
        assert_built(&run.report(), "source", 42);
        assert!(!run.stderr.contains("crashed"), "{run:#?}");
        assert_eq!(sandbox.tool("retry --json").report()["forgotten"], 0, "{status:x}");
    }
}

#[test]
fn a_worker_is_found_in_the_path_and_an_unfit_one_is_said_to_be() {
    let mut sandbox = sandbox();
    sandbox.set("PATH", fixture("")).set("OPENCL_CACHE_WORKER", "opencl-cache");
    assert_eq!(sandbox.app("k.cl --require-worker")["saved"], "saved");
    sandbox.empty_cache();
    sandbox.set("OPENCL_CACHE_WORKER", "fixture-plain");
    assert_says(&sandbox.app("k.cl --require-worker")["message"], "did not greet");
}

#[test]
fn a_file_that_another_program_has_open_is_replaced_and_evicted_later() {
    let mut sandbox = sandbox();
    sandbox.app("k.cl");
    let hold =
        |path| fs::File::options().read(true).share_mode(FILE_SHARE_READ).open(path).unwrap();
    let held = Vec::from_iter(
        [sandbox.entries(), sandbox.stored("history")].concat().into_iter().map(hold),
    );
    assert_built(&sandbox.app("k.cl"), "disk", 42);
    for worker in ["", "--worker"] {
        let run = sandbox.set("OPENCL_CACHE_MODE", "rebuild").run(&format!("k.cl {worker}"));
        assert_says(&run.report()["saved"], "put off");
        assert_eq!(run.warnings(), 0, "{run:#?}");
    }
    assert_eq!(sandbox.tool("prune --max-size 1 --json").report()["entries"], 0);

    drop(held);
    assert_eq!(sandbox.app("k.cl")["saved"], "saved");
    assert_eq!(sandbox.tool("prune --max-size 1 --json").report()["entries"], 1);
    assert!(sandbox.stored("tmp").is_empty());
}

#[test]
fn the_tool_expands_wildcards() {
    let sandbox = sandbox();
    sandbox.write("[old]/A.CL", kernel(1));
    let run = sandbox.tool(r"explain --json ?.cl [old]\*.cl *.none");
    let files: Vec<_> = run.reports().iter().map(|report| report["file"].clone()).collect();
    assert_eq!(files, ["k.cl", r"[old]\A.CL"]);
    assert!(run.stderr.contains("*.none: "), "{run:#?}");
}

#[test]
fn a_drivers_line_ends_are_not_shown() {
    let mut sandbox = sandbox();
    let run = sandbox.set("FAULT", "sizes:segfault").tool("build k.cl");
    let output = run.stdout + &run.stderr;
    assert!(output.contains("byte(s)") && !output.contains(r"byte(s)\r"), "{output}");
}

/// An administrator's processes, which all are under Wine, take layers from the registry alone.
/// `scripts/with-wine` lists this name there, and only a folder that has the file gets the layer.
#[test]
fn the_layer_caches_and_protects_a_plain_program() {
    let mut sandbox = sandbox();
    let layer = sandbox.work("layer_under_test.dll");
    fs::copy(library("opencl_cache_layer"), &layer).unwrap();
    sandbox.set("OPENCL_CACHE_LAYER", layer);
    let run = |sandbox: &Sandbox| {
        Running::start(sandbox.command(TOOL, "run --report").arg(fixture("fixture-plain"))).finish()
    };
    for (outcome, compiles) in [("compiled in", 1), ("loaded from disk", 0)] {
        let run = run(&sandbox);
        assert_computes(&run.report(), 42);
        assert!(run.stderr.contains(outcome), "{run:#?}");
        assert_eq!(sandbox.calls().count("compile"), compiles);
    }
    sandbox.write("k.cl", kernel(7));
    assert_says(&run(sandbox.set("FAULT", "compile:segfault")).report()["log"], "crashed");
}
