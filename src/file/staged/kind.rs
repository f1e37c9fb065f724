//! Which names an output may have, and which files it may replace.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::Recipe;
use crate::file::{CALIBRATION_KEY, TensorFile};

/// People and programs take a file with one of these extensions to be in that format.
const FORMATS: &str = "bin ckpt csv ggml gguf gz h5 hdf5 htm html jpeg jpg json keras md msgpack npy npz onnx pb pdf \
    pickle pkl png pt pth recipe safetensors svg tar tflite zip";

/// Enough to hold the start of a web page, after any blank lines.
const START_BYTES: u64 = 1024;

/// What an output is.
#[derive(Clone, Copy)]
pub(crate) enum OutputKind {
    /// A safetensors file that the user has named.
    Tensors,
    /// A GGUF file that the user has named.
    Gguf,
    /// A safetensors file of statistics, which must not replace one of weights.
    Calibration,
    /// A web page that the user has named.
    Page,
    /// One of a kernel's files, whose name is derived from the kernel's.
    Kernel,
}

impl OutputKind {
    /// Refuses a name that promises another format.
    pub(super) fn check_name(self, path: &Path) -> Result<(), String> {
        let (noun, own) = match self {
            Self::Gguf => ("a GGUF file", "gguf"),
            Self::Tensors | Self::Calibration => ("a safetensors file", "safetensors"),
            Self::Page => ("a web page", "html"),
            Self::Kernel => return Ok(()),
        };
        match FORMATS
            .split(' ')
            .find(|format| has_extension(path, format))
        {
            Some(other) if !self.has_own_extension(path) => Err(format!(
                "the output is {noun}, and not a .{other} file; end its name in .{own}"
            )),
            _ => Ok(()),
        }
    }

    /// Refuses to replace a file that holds something else. A name that says its kind is enough for
    /// a damaged one.
    pub(super) fn check_contents(self, path: &Path) -> io::Result<()> {
        let holds_tensors = || TensorFile::open(path).is_ok();
        let problem = match self {
            _ if Recipe::from_file(path).is_ok() => "it holds a recipe, which would be lost",
            Self::Tensors if self.has_own_extension(path) || holds_tensors() => return Ok(()),
            Self::Tensors => "it is not a safetensors file, and would be lost",
            Self::Gguf if self.has_own_extension(path) || start_of(path)?.starts_with(b"GGUF") => {
                return Ok(());
            }
            Self::Gguf => "it is not a GGUF file, and would be lost",
            Self::Calibration
                if TensorFile::open(path)
                    .is_ok_and(|own| own.metadata.contains_key(CALIBRATION_KEY)) =>
            {
                return Ok(());
            }
            Self::Calibration => "it is not a calibration file, and would be lost",
            Self::Page if self.has_own_extension(path) || holds_page(path)? => return Ok(()),
            Self::Page => "it is not a web page, and would be lost",
            #[cfg(feature = "aot")]
            Self::Kernel if crate::aot::is_generated(path)? => return Ok(()),
            Self::Kernel => "narrowcast did not write it, and it would be lost",
        };
        let choice = if matches!(self, Self::Kernel) {
            "--name or folder"
        } else {
            "output"
        };
        Err(io::Error::other(format!(
            "{problem}; choose another {choice}, or remove it first"
        )))
    }

    fn has_own_extension(self, path: &Path) -> bool {
        match self {
            Self::Gguf => has_extension(path, "gguf"),
            Self::Tensors | Self::Calibration => has_extension(path, "safetensors"),
            Self::Page => has_extension(path, "html") || has_extension(path, "htm"),
            Self::Kernel => false,
        }
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension()
        .is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn start_of(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path)?
        .take(START_BYTES)
        .read_to_end(&mut start)?;
    Ok(start)
}

fn holds_page(path: &Path) -> io::Result<bool> {
    Ok(start_of(path)?
        .trim_ascii_start()
        .to_ascii_lowercase()
        .starts_with(b"<!doctype html"))
}
