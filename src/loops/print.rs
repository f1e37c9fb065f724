//! The text of a loop program, as `compile --emit loops` writes it.

use std::fmt::{self, Display, Formatter};

use super::nodes::{Atom, Function, Inst, Linkage, LoopHint, Op, Operand, Region};
use super::types::I64;

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.atom {
            Atom::Variable(number) => write!(f, "v{number}"),
            Atom::Constant(number @ -4096..=4096) => write!(f, "{number}"),
            Atom::Constant(number) if self.ty == I64 => write!(f, "{number}"),
            // Large constants in narrow lanes are mostly masks and the bits of floats.
            Atom::Constant(number) => write!(f, "{:#x}", self.ty.unsigned(number)),
        }
    }
}

impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let sign = |is_signed: bool| if is_signed { "s" } else { "u" };
        match self {
            Self::Vector(lanes) => write!(f, "{lanes:?}"),
            Self::Binary(op) => op.fmt(f),
            Self::Compare(comparison) => comparison.fmt(f),
            Self::Resize { is_signed } => write!(f, "{}resize", sign(*is_signed)),
            Self::Lane(op) => write!(f, "lane.{op}"),
            Self::Shuffle(positions) => write!(f, "shuffle[{}]", runs(positions)),
            Self::NarrowBlocks { is_signed } => write!(f, "{}narrow_blocks", sign(*is_signed)),
            Self::JoinPairs(bits) => write!(f, "join_pairs[{bits}]"),
            Self::Stack(bytes) => write!(f, "stack[{bytes}]"),
            Self::Array(ty, entries) => write!(f, "array[{entries} of {ty}]"),
            Self::Load { alignment: 1 } => f.write_str("load"),
            Self::Load { alignment } => write!(f, "load[aligned {alignment}]"),
            Self::Store { alignment: 1 } => f.write_str("store"),
            Self::Store { alignment } => write!(f, "store[aligned {alignment}]"),
            Self::For(_) => f.write_str("for"),
            Self::Call(name) => write!(f, "call[{name}]"),
            Self::Cpuid(leaf, register) => write!(f, "cpuid[{leaf:#x}, {register:?}]"),
            Self::BlockIndex(axis) => write!(f, "block_index[{}]", ["x", "y", "z"][*axis]),
            Self::WarpShuffle { is_relative } => {
                write!(f, "warp_shuffle{}", if *is_relative { "[xor]" } else { "" })
            }
            Self::Native(name) => f.write_str(name),
            // The remaining operations have no fields, and print as their names in snake case.
            _ => format!("{self:?}")
                .char_indices()
                .try_for_each(|(position, letter)| {
                    let gap = if position > 0 && letter.is_uppercase() {
                        "_"
                    } else {
                        ""
                    };
                    write!(f, "{gap}{}", letter.to_ascii_lowercase())
                }),
        }
    }
}

/// Lists positions, with consecutive ones as ranges.
fn runs(positions: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, _, .., last] => format!("{first}..{}", last + 1),
        short => list(short),
    };
    list(
        positions
            .chunk_by(|position, next| position + 1 == *next)
            .map(run),
    )
}

/// The items with commas between them.
pub(crate) fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

fn declared(operands: &[Operand]) -> String {
    list(
        operands
            .iter()
            .map(|operand| format!("{operand}: {}", operand.ty)),
    )
}

impl Inst {
    /// The instruction without its regions' bodies.
    pub(super) fn head(&self) -> String {
        let Self {
            op,
            args,
            regions,
            results,
        } = self;
        let results = if results.is_empty() {
            String::new()
        } else {
            format!("{} = ", declared(results))
        };
        let carried = |params: &[Operand], state: &[Operand]| match params {
            [] => String::new(),
            _ => format!(
                " with {}",
                list(
                    params
                        .iter()
                        .zip(state)
                        .map(|(param, first)| format!("{param} = {first}"))
                )
            ),
        };
        let operation = match (op, &args[..], &regions[..]) {
            (Op::For(hint), [start, end, step, state @ ..], [body])
                if let [index, params @ ..] = &body.params[..] =>
            {
                let hint = match hint {
                    LoopHint::None => "",
                    LoopHint::Rolled => "rolled ",
                    LoopHint::Hot { .. } => "hot ",
                };
                format!(
                    "{hint}for {index} in {start}..{end} step {step}{}",
                    carried(params, state)
                )
            }
            (Op::While, state, [body]) => format!("while{}", carried(&body.params, state)),
            (_, [], _) => op.to_string(),
            _ => format!("{op} {}", list(args)),
        };
        results + &operation
    }
}

fn write_region(
    f: &mut Formatter<'_>,
    region: &Region,
    indent: usize,
    last_word: &str,
) -> fmt::Result {
    for inst in &region.insts {
        write!(f, "{:indent$}{}", "", inst.head())?;
        for (position, inner) in inst.regions.iter().enumerate() {
            match (position, &inst.op) {
                (0, _) => writeln!(f, " {{")?,
                _ if inner.insts.is_empty() && inner.yields.is_empty() => continue,
                (_, Op::Guarded) => writeln!(f, " cold {{")?,
                _ => writeln!(f, " else {{")?,
            }
            write_region(f, inner, indent + 4, "yield")?;
            write!(f, "{:indent$}}}", "")?;
        }
        writeln!(f)?;
    }
    if region.yields.is_empty() {
        return Ok(());
    }
    writeln!(f, "{:indent$}{last_word} {}", "", list(&region.yields))
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.linkage {
            Linkage::Local => f.write_str("local")?,
            Linkage::Exported => f.write_str("exported")?,
            Linkage::Launched {
                threads,
                shared_bytes,
            } => {
                write!(
                    f,
                    "launched[{threads} threads, {shared_bytes} shared bytes]"
                )?;
            }
        }
        writeln!(f, " fn {}({}) {{", self.name, declared(&self.body.params))?;
        write_region(f, &self.body, 4, "return")?;
        writeln!(f, "}}")
    }
}
