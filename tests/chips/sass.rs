//! Finds what a thread executes in a listing of NVIDIA's machine code.

use std::cmp::Reverse;
use std::collections::HashMap;

/// From some instruction on: the accesses, the length, and the next instruction.
type Way = (Reverse<usize>, usize, Option<usize>);

/// The instructions of a thread inside the tensor whose guards hold: the shortest way through the
/// function that makes the most accesses to global memory. It enters no subroutine, such as a
/// division's for special values, and no loop that stores, which is the cold tier. Any other loop
/// counts once.
pub fn hot_path(listing: &str) -> Vec<&str> {
    let mut code = Vec::new();
    let mut labels = HashMap::new();
    for line in listing.lines().map(str::trim) {
        if let Some(label) = line.strip_suffix(':') {
            labels.insert(label, code.len());
        } else if let Some((_, instruction)) = line
            .strip_prefix("/*")
            .and_then(|rest| rest.split_once("*/"))
        {
            code.push(instruction.trim_end_matches(';').trim());
        }
    }
    let target = |at: usize| {
        let (_, label) = code[at].split_once("BRA")?.1.split_once("`(")?;
        labels.get(label.trim_end_matches(')')).copied()
    };
    let loops = (0..code.len()).filter_map(|end| {
        target(end)
            .filter(|&start| start <= end)
            .map(|start| start..=end)
    });
    let cold: Vec<_> = loops
        .filter(|body| code[body.clone()].iter().any(|line| line.contains("STG")))
        .collect();

    let mut best: Vec<Option<Way>> = vec![None; code.len() + 1];
    for (at, &instruction) in code.iter().enumerate().rev() {
        if instruction.contains("CALL") || cold.iter().any(|body| body.contains(&at)) {
            continue;
        }
        let exits = instruction.contains("EXIT");
        let jump = target(at);
        let may_go_on =
            instruction.starts_with('@') || instruction.contains(',') || !(exits || jump.is_some());
        let nexts = jump
            .filter(|&to| to > at)
            .into_iter()
            .chain(may_go_on.then_some(at + 1));
        let ways = nexts.filter_map(|next| {
            best[next].map(|(accesses, length, _)| (accesses, length, Some(next)))
        });
        let accesses = usize::from(instruction.contains("LDG") || instruction.contains("STG"));
        best[at] = ways
            .chain(exits.then_some((Reverse(0), 0, None)))
            .min()
            .map(|(Reverse(later), length, next)| (Reverse(later + accesses), length + 1, next));
    }
    std::iter::successors(Some(0), |&at| best[at].unwrap().2)
        .map(|at| code[at])
        .collect()
}

#[test]
fn the_hot_path_makes_every_access_and_skips_cold_code() {
    let listing = "
        /*0000*/ @P0 BRA `(.L_0) ;
        /*0010*/ LDG ;
    .L_0:
        /*0020*/ @P1 BRA `(.L_1) ;
        /*0030*/ CALL ;
    .L_1:
        /*0040*/ @P2 EXIT ;
    .L_2:
        /*0050*/ STG ;
        /*0060*/ @P3 BRA `(.L_2) ;
        /*0070*/ EXIT ;";
    assert_eq!(
        hot_path(listing),
        ["@P0 BRA `(.L_0)", "LDG", "@P1 BRA `(.L_1)", "@P2 EXIT"]
    );
}
