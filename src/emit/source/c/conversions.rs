//! A chip's conversions in CUDA and HIP. Each is an `#if` for the chip and the statements of a
//! function, whose parameter is `value` or `code`.

use narrowcast_ir::{FloatFormat, Format};

use crate::Chip;
use crate::chip::{Family, Reach, Vendor};

fn on(chip: Chip, lines: &[&str]) -> String {
    let condition = match chip.ptx_target() {
        None => format!("defined(__{}__)", chip.capabilities().processor),
        Some((number, Reach::AllLater)) => {
            format!("defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= {number}0")
        }
        Some((number, Reach::Family)) => format!(
            "defined(__CUDA_ARCH_FAMILY_SPECIFIC__) && __CUDA_ARCH_FAMILY_SPECIFIC__ / 100 == {}",
            number / 10
        ),
        Some((number, Reach::Exact)) => format!("defined(__CUDA_ARCH_FEAT_SM{number}_ALL)"),
    };
    let statements: String = lines.iter().map(|line| format!("    {line}\n")).collect();
    format!("#if {condition}\n{statements}")
}

/// Clang's builtin for one of LLVM's intrinsics.
fn builtin(intrinsic: &str) -> String {
    intrinsic.replacen("llvm", "__builtin", 1).replace('.', "_")
}

fn half_union(format: FloatFormat) -> String {
    let ty = if format == FloatFormat::BF16 {
        "__bf16"
    } else {
        "_Float16"
    };
    format!("union {{ {ty} value; uint16_t code; }} both;")
}

pub(super) fn to_format(chip: Chip, format: FloatFormat) -> String {
    let name = Format::from(format);
    let ptx = |instruction: &str, result: &str| {
        let statement = format!(r#"asm("{instruction}" : "=h"(code) : "f"(value));"#);
        on(chip, &["uint16_t code;", &statement, result])
    };
    let amd = |call: String| on(chip, &[&format!("return (uint8_t){call};")]);
    match (chip.family(format), chip.vendor()) {
        (Family::Ieee, Vendor::Nvidia) => {
            ptx(&format!("cvt.rn.{name}.f32 %0, %1;"), "return code;")
        }
        // Without `rounded`, a product of -0 would be fused into the conversion and come out as +0.
        (Family::Ieee, Vendor::Amd) => on(
            chip,
            &[
                &half_union(format),
                "both.value = narrowcast_rounded(value);",
                "return both.code;",
            ],
        ),
        (Family::NvidiaPair { .. }, _) => {
            let convert = |to: &str| format!("cvt.rn.satfinite.{name}x2.f32 {to}, 0f00000000, %1;");
            let instruction = match format.bits() {
                4 => format!(
                    "{{ .reg .b8 pair; {} cvt.u16.u8 %0, pair; }}",
                    convert("pair")
                ),
                _ => convert("%0"),
            };
            ptx(&instruction, "return (uint8_t)code;")
        }
        (Family::AmdPair { narrow, .. }, _) => {
            amd(format!("{}(value, 0.0f, 0, false)", builtin(narrow)))
        }
        (Family::AmdScaledPair { narrow, .. }, _) => {
            amd(format!("{}(0, value, 0.0f, 1.0f, 0)", builtin(narrow)))
        }
    }
}

pub(super) fn from_format(chip: Chip, format: FloatFormat) -> String {
    let name = Format::from(format);
    let ptx = |instruction: &str| {
        let statement = format!(r#"asm("{instruction}" : "=f"(value) : "h"((uint16_t)code));"#);
        on(chip, &["float value;", &statement, "return value;"])
    };
    let amd = |call: String| on(chip, &[&format!("return {call}[0];")]);
    match (chip.family(format), chip.vendor()) {
        (Family::Ieee, Vendor::Nvidia) => ptx(&format!("cvt.f32.{name} %0, %1;")),
        (Family::Ieee, Vendor::Amd) => on(
            chip,
            &[
                &half_union(format),
                "both.code = code;",
                "return both.value;",
            ],
        ),
        (Family::NvidiaPair { .. }, _) => {
            let (narrow, codes) = match format.bits() {
                4 => (".reg .b8 pair; cvt.u8.u16 pair, %1; ", "pair"),
                _ => ("", "%1"),
            };
            ptx(&format!(
                "{{ .reg .b32 both; .reg .b16 low, high; {narrow}cvt.rn.f16x2.{name}x2 both, {codes}; \
                 mov.b32 {{low, high}}, both; cvt.f32.f16 %0, low; }}"
            ))
        }
        (Family::AmdPair { widen, .. }, _) => amd(format!("{}(code, false)", builtin(widen))),
        (Family::AmdScaledPair { widen, .. }, _) => {
            amd(format!("{}(code, 1.0f, 0)", builtin(widen)))
        }
    }
}
