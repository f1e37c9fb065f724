//! How a kernel that was stored in version 1 of the format differs from one that is compiled now.

use narrowcast_ir::internal::Port;

use crate::Cast;
use crate::analysis::counted;
use crate::analysis::probe::CodeGrid;
use crate::spec::Spec;

/// Version 1 gives infinity for a value beyond the output type's largest. Where `found` has one in
/// place of that largest value, this puts it into `expected` too. It returns how often.
pub(super) fn expect_overflows(spec: &Spec, expected: &mut CodeGrid, found: &CodeGrid) -> u64 {
    if !spec.is_version_1 || expected.port != Port::Output {
        return 0;
    }
    let overflows = |&at: &[usize; 2]| {
        let value = found.value(at);
        value.is_infinite()
            && expected.code(at) == found.format.encode(value.into(), Cast::SATURATING)
    };
    let places: Vec<_> = expected.differences(found).filter(overflows).collect();
    let size = expected.entry_bits as usize / 8;
    for &[row, column] in &places {
        let start = row * expected.row_bytes() + column * size;
        expected.bytes[start..][..size].copy_from_slice(&found.bytes[start..][..size]);
    }
    places.len() as u64
}

/// A line for each way in which the kernel showed its age.
pub(super) fn differences(spec: &Spec, overflows: u64, is_clean: bool) -> String {
    let current = Spec {
        is_version_1: false,
        ..spec.clone()
    };
    let is_laid_out_alike = spec.placements().eq(current.placements())
        && spec.takes_group_ends() == current.takes_group_ends();
    let causes = [
        (overflows > 0).then(|| {
            format!(
                "gives infinity for {} that would now saturate",
                counted(overflows, "value")
            )
        }),
        (!is_laid_out_alike).then(|| format!("has that version's `{}` scales", spec.scale_layout)),
        (spec.is_version_1 && !is_clean)
            .then(|| "may be wrong on Blackwell and AMD chips".to_owned()),
    ];
    let line =
        |cause| format!("    it was stored in format version 1, so it {cause}: compile it again\n");
    causes.into_iter().flatten().map(line).collect()
}
