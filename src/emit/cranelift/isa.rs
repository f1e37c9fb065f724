//! The machine that code is generated for.

use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use target_lexicon::Architecture;

use crate::{Backend, Error, Result};

/// The caller's ISA with the settings for phases. Fails if it lacks the vector instructions.
pub(crate) fn vectors_of(target: &dyn TargetIsa) -> Result<OwnedTargetIsa> {
    let vectors = with_vectors(isa::Builder::from_target_isa(target));
    vectors.map_err(|reason| Error::Unavailable {
        backend: Backend::Cranelift,
        reason,
    })
}

pub(super) fn finish(
    mut builder: isa::Builder,
    choices: &[(&str, &str)],
) -> Result<OwnedTargetIsa, String> {
    if matches!(builder.triple().architecture, Architecture::Riscv64(_)) {
        // In a long function Cranelift 0.135 may extend a compressed jump through a register that
        // is in use.
        for compressed in ["has_zca", "has_zcb", "has_zcd"] {
            builder
                .set(compressed, "false")
                .map_err(|error| error.to_string())?;
        }
    }
    let mut flags = settings::builder();
    let verifies = if cfg!(debug_assertions) {
        "true"
    } else {
        "false"
    };
    let always = [
        ("enable_verifier", verifies),
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
    ];
    for (name, value) in always.iter().chain(choices) {
        flags.set(name, value).map_err(|error| error.to_string())?;
    }
    builder
        .finish(settings::Flags::new(flags))
        .map_err(|error| error.to_string())
}

/// Finishes the target for phases, if it has the vector instructions that they need.
pub(super) fn with_vectors(builder: isa::Builder) -> Result<OwnedTargetIsa, String> {
    // The lane program is already optimized, and the emitter places constants better than the
    // optimizer does.
    let isa = finish(builder, &[("opt_level", "none")])?;
    let needed: &[&str] = match isa.triple().architecture {
        Architecture::X86_64 => &["ssse3", "sse41"],
        Architecture::Aarch64(target_lexicon::Aarch64Architecture::Aarch64) => &[],
        Architecture::Riscv64(_) => &["v", "zvl128b"],
        other => return Err(format!("it does not support {other}")),
    };
    match needed.iter().find(|name| !has(&*isa, name)) {
        Some(missing) => Err(format!("the CPU lacks the `{missing}` vector instructions")),
        None => Ok(isa),
    }
}

pub(super) fn has(isa: &dyn TargetIsa, feature: &str) -> bool {
    isa.isa_flags()
        .iter()
        .any(|flag| flag.name.strip_prefix("has_") == Some(feature) && flag.as_bool() == Some(true))
}

#[cfg(all(test, feature = "jit", target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_with_only_sse2_is_refused() {
        let baseline = cranelift_native::builder_with_options(false).unwrap();
        assert_eq!(
            with_vectors(baseline).err().unwrap(),
            "the CPU lacks the `ssse3` vector instructions"
        );
    }
}
