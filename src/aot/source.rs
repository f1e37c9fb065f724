//! Source code for a kernel that someone else writes.

use narrowcast_ir::internal::on_spare_stack;
use narrowcast_ir::named_enum;

use super::header::content;
use super::levels::Levels;
use super::{Builder, File};
use crate::emit::source::{c, triton};
use crate::name::Name;
use crate::schedule::source::{Values, routines};
use crate::{Backend, Error, Result};

named_enum! {
    /// A language in which a recipe can go into your own kernel.
    #[non_exhaustive]
    pub enum Language as "language" {
        /// A header of inline functions that is C99, CUDA and HIP at once.
        C = "c",
        /// A Python module of `@triton.jit` functions.
        Triton = "triton",
    }
}

const PYTHON_KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else \
    except finally for from global if import in is lambda nonlocal not or pass raise return try while with yield";

impl Language {
    /// Refuses the names that only this language's file cannot have.
    fn check_name(self, name: &str) -> Result<()> {
        let cause = match self {
            Self::C if name.eq_ignore_ascii_case("math") => "its header would hide `math.h`",
            Self::Triton if name.eq_ignore_ascii_case("triton") => "its module would hide Triton",
            Self::Triton if PYTHON_KEYWORDS.split_whitespace().any(|own| own == name) => {
                "it is a keyword of Python, so nothing could import the module"
            }
            _ => return Ok(()),
        };
        Err(Name::refusal(name, cause))
    }
}

impl Builder {
    /// Writes the recipe as functions for your own kernel: `NAME.h` or `NAME.py`. By default they
    /// quantize and dequantize. `docs/source.md` describes them.
    ///
    /// If the target is a chip, C uses its conversions there, and still runs everywhere else. Triton
    /// source is the same for every target.
    ///
    /// ```
    /// use narrowcast::aot::{Builder, Language};
    /// use narrowcast::{Dtype, Recipe};
    ///
    /// let header = Builder::new(&Recipe::preset("mxfp8")?, Dtype::F32).name("mxfp8").source(Language::C)?;
    /// assert_eq!(header.name, "mxfp8.h");
    /// assert!(String::from_utf8_lossy(&header.bytes).contains("void mxfp8_quantize_block("));
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    pub fn source(&self, language: Language) -> Result<File> {
        let name = Name::new(&self.name)?;
        language.check_name(&self.name)?;
        let choices = [
            (self.levels != Levels::Default, "an x86-64 level"),
            (self.backend != Backend::Auto, "a back end"),
            (!self.libraries.is_empty(), "a library"),
        ];
        if let Some((_, choice)) = choices.iter().find(|(is_made, _)| *is_made) {
            return Err(Error::Choice(format!(
                "source code goes to your own compiler, so you cannot choose {choice}"
            )));
        }
        let specs = self.cpu_specs()?;
        on_spare_stack(|| match language {
            Language::C => {
                let chip = self.target.chip();
                let routines = routines(&specs, Values::Scalars, chip)?;
                Ok(File::new(
                    &name,
                    "h",
                    c::header(&name, &specs[0], chip, &routines, |port| {
                        content(&specs[0], port)
                    })?,
                ))
            }
            Language::Triton => {
                let pieces = routines(&specs, Values::Tensors, None)?;
                Ok(File::new(
                    &name,
                    "py",
                    triton::module(&name, &specs, &pieces)?,
                ))
            }
        })
    }
}
