//! What a program gets after an input has changed is of the program as it was built.

use super::*;

#[test]
fn a_link_is_of_the_drivers_variables_as_they_were_for_the_compile() {
    let mut sandbox = with_plain_program(Driver::Intel);
    sandbox.write("k.cl", kernel_of_optional("V"));
    sandbox.write("change", "");
    assert_computes(&under_layer(&sandbox, "./plain link-after-change k.cl").report(), 0);
    sandbox.set("OPENCL_PROGRAM_COMPILE_OPTIONS", "-DV=5");
    for _cold_then_warm in 0..2 {
        assert_computes(&under_layer(&sandbox, "./plain link-after-change k.cl").report(), 5);
    }
}

mod quick {
    use super::*;

    #[test]
    fn a_binary_or_a_link_is_of_the_header_as_it_was() {
        for driver in Driver::all() {
            let sandbox = with_plain_program(driver);
            sandbox.write("k.cl", including("\"v.h\""));
            for task in [
                "binaries-after-change k.cl",
                "link-after-change k.cl",
                "link-after-change k.cl reloaded",
            ] {
                sandbox.empty_cache();
                for change in ["echo '#define V 2' > v.h", "rm v.h"] {
                    sandbox.write("v.h", "#define V 1");
                    sandbox.write("change", change);
                    let run = under_layer(&sandbox, &format!("./plain {task}"));
                    let is_right = run.reports().iter().all(|report| report["results"][0] == 1);
                    assert!(
                        run.status.success() && is_right,
                        "{driver:?} {task} {change}: {run:#?}"
                    );
                }
            }
        }
    }
}
