//! Where the page goes, and what is left when it cannot.

use std::fs;

use super::file_of;
use crate::tensors::TensorFile;

#[test]
fn the_page_replaces_an_old_one_and_the_table_is_still_printed() {
    let sandbox = TensorFile::small().in_sandbox();
    sandbox.write("page.html", "old");
    assert!(
        sandbox
            .succeeds(&["compare", "in", "-r", "mxfp4", "--html", "page.html"])
            .contains("SQNR dB")
    );
    assert!(
        fs::read_to_string(sandbox.path("page.html"))
            .unwrap()
            .starts_with("<!DOCTYPE html>")
    );
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 2);
}

#[test]
fn the_path_is_checked_before_the_work_and_a_failure_changes_nothing() {
    // Only measuring finds this file's fault.
    let sandbox = file_of(&[]);
    sandbox.fails(
        1,
        &["compare", "in", "--html", "missing/page.html"],
        "missing does not exist",
    );
    sandbox.fails(1, &["compare", "in", "--html", "."], "it is a folder");
    sandbox.write("page.html", "old");
    sandbox.fails(
        1,
        &["compare", "in", "--html", "page.html"],
        "has no f32, bf16 or f16 values",
    );
    assert_eq!(fs::read(sandbox.path("page.html")).unwrap(), b"old");
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 2);
}

#[test]
fn no_tensors_or_recipes_are_replaced() {
    let sandbox = TensorFile::small().in_sandbox();
    let slips: [&[&str]; 4] = [
        &["in", "--html", "./in"],
        &["--html", "in"],
        &["--html", "new.SafeTensors"],
        &["--html", "my.recipe"],
    ];
    for args in slips {
        sandbox.fails(
            1,
            &[&["compare"], args].concat(),
            "`--html` takes the page's name",
        );
    }
    assert_eq!(TensorFile::load(&sandbox, "in"), TensorFile::small());
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 1);
}
