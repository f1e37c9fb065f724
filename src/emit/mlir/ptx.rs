//! A last edit of LLVM's PTX, against a fault of NVIDIA's assembler.
//!
//! On Blackwell, CUDA 12.8 to 13.0 fuse `mul.rn.f32x2` with `add.rn.f32x2` in spite of the `.rn`,
//! and so round once instead of twice. They leave scalar sums alone. The edit comes after LLVM,
//! which makes sums of its own: `x * 2` becomes `x + x`.

/// Splits each sum or difference of two pairs into two scalar ones.
pub(super) fn with_scalar_sums(ptx: &str) -> String {
    ptx.split_inclusive('\n')
        .map(|line| split_sum(line).unwrap_or_else(|| line.to_owned()))
        .collect()
}

fn split_sum(line: &str) -> Option<String> {
    let (opcode, operands) = line
        .trim()
        .strip_suffix(';')?
        .split_once(char::is_whitespace)?;
    let scalar = opcode
        .strip_suffix("x2")
        .filter(|scalar| ["add.rn.f32", "sub.rn.f32"].contains(scalar))?;
    let [result, first, second] = Vec::from_iter(operands.split(',').map(str::trim))[..] else {
        return None;
    };
    Some(format!(
        "\t{{\n\
         \t.reg .b32 %a0, %a1, %b0, %b1;\n\
         \tmov.b64 {{%a0, %a1}}, {first};\n\
         \tmov.b64 {{%b0, %b1}}, {second};\n\
         \t{scalar} %a0, %a0, %b0;\n\
         \t{scalar} %a1, %a1, %b1;\n\
         \tmov.b64 {result}, {{%a0, %a1}};\n\
         \t}}\n"
    ))
}
