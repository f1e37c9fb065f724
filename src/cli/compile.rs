//! `narrowcast compile`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::Usage;
use super::args::{LayoutArgs, RecipeArg, one_of};
use crate::backend::{Listing, listing};
use crate::{Dtype, Kernel, Operation, Packing};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    recipe: RecipeArg,

    #[command(flatten)]
    layout: LayoutArgs,

    /// The type that is quantized
    #[arg(long, value_name = "T", ignore_case = true, value_parser = one_of(Dtype::ALL, Dtype::name))]
    input: Dtype,

    /// The machine to compile for; only `host` in this version
    #[arg(long, value_name = "TARGET", default_value = "host")]
    target: String,

    /// The kernel's name, a C identifier [default: the recipe's name]
    #[arg(long, value_parser = c_identifier)]
    name: Option<String>,

    /// The folder to write NAME.KIND into; it is made if need be
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,

    /// The stage to write: the kernel IR, Cranelift's IR, or machine instructions
    #[arg(long, value_name = "KIND", ignore_case = true, value_parser = one_of(Listing::ALL, Listing::name))]
    emit: Option<Listing>,

    /// What the kernel does
    #[arg(long, value_name = "O", default_value_t = Operation::Quantize, ignore_case = true)]
    #[arg(value_parser = one_of(Operation::ALL, Operation::name))]
    op: Operation,

    /// Store one code in each byte
    #[arg(long)]
    unpacked: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if !self.target.eq_ignore_ascii_case("host") {
            bail!(Usage(format!(
                "this version compiles only for `--target host`, not for `{}`",
                self.target
            )));
        }
        let Some(kind) = self.emit else {
            bail!(Usage(
                "this version writes listings, not object files: add `--emit ir`, `clif` or `asm`".into()
            ));
        };
        let recipe = self.recipe.load()?;
        let packing = if self.unpacked { Packing::Unpacked } else { Packing::Dense };
        let text = listing(Kernel::builder(&recipe, self.op, self.input).packing(packing).spec(), kind)?;

        let folder = &self.output;
        fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
        let path = folder.join(format!("{}.{kind}", self.name.as_deref().unwrap_or(recipe.name())));
        crate::file::write_whole(&path, text.as_bytes())?;
        Ok(writeln!(io::stdout(), "wrote {}", path.display())?)
    }
}

fn c_identifier(name: &str) -> Result<String, &'static str> {
    let starts_well = name.starts_with(|first: char| !first.is_ascii_digit());
    if starts_well && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
        Ok(name.to_owned())
    } else {
        Err("a C identifier has ASCII letters, digits and `_`, and starts with no digit")
    }
}
