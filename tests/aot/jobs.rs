//! What `run.c` and `run.mjs` read and print.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Output};

use narrowcast::abi::Buffer;

use crate::aot::cases::{Call, Case, Groups, ORIGIN, SEED};

/// Each call, with its kernel's place in the program's table.
fn calls<'a>(cases: &[&'a Case]) -> impl Iterator<Item = (usize, String, &'a Call)> {
    let operations = cases
        .iter()
        .flat_map(|case| case.operations.iter().map(move |each| (*case, each)));
    operations
        .enumerate()
        .flat_map(|(index, (case, (operation, calls)))| {
            calls.iter().map(move |call| {
                (
                    index,
                    format!(
                        "{operation} {:?} in {:?} of {}",
                        call.shape, call.groups, case.recipe
                    ),
                    call,
                )
            })
        })
}

/// Has the program make every call: whole for 0 threads, and else in ranges.
pub fn run(mut program: Command, folder: &Path, cases: &[&Case], threads: u64) -> Output {
    let mut jobs = Vec::new();
    for (index, _, call) in calls(cases) {
        let bits =
            |buffers: &[(Buffer, _)]| buffers.iter().map(|&(buffer, _)| 1 << buffer as u64).sum();
        let [rows, columns, stride] = call.shape.map(|size| size as u64);
        let (groups, ends) = match call.groups {
            Groups::None => (0, &[][..]),
            Groups::Stack(count) => (count, &[][..]),
            Groups::Ends(ends) => (ends.len(), ends),
        };
        let words = [
            index as u64,
            threads,
            rows,
            columns,
            stride,
            SEED,
            ORIGIN[0],
            ORIGIN[1],
            groups as u64,
            size_of_val(ends) as u64,
            bits(&call.reads),
            bits(&call.writes),
        ];
        jobs.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        jobs.extend(ends.iter().flat_map(|end| end.to_le_bytes()));
        call.reads.iter().for_each(|(_, bytes)| jobs.extend(bytes));
    }
    let path = folder.join("jobs");
    fs::write(&path, jobs).unwrap();
    program
        .current_dir(folder)
        .stdin(File::open(path).unwrap())
        .output()
        .unwrap()
}

pub fn assert_match_the_reference(cases: &[&Case], mut printed: &[u8], what: &str) {
    for (_, name, call) in calls(cases) {
        for (buffer, expected) in &call.writes {
            let found = printed.split_off(..expected.len());
            assert!(found == Some(expected), "{what}: {buffer:?} of {name}");
        }
    }
    assert!(printed.is_empty(), "{what}");
}
