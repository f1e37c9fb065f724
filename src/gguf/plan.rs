//! Decides each tensor's type and place, from the headers alone.

use std::path::Path;

use regex_lite::Regex;

use super::header::{self, TensorInfo};
use super::imatrix::{Entry, Imatrix};
use super::input::GgufFile;
use super::keys::Keys;
use super::mix::{Mix, Rules};
use super::model::{Model, Role, is_convertible};
use super::types::TensorType;
use crate::file::{FileError, Result, StoredTensor};

/// The version of ggml's block formats.
const QUANTIZATION_VERSION: u32 = 2;
/// llama-quantize cuts the paths that it records here.
const MAX_RECORDED_BYTES: usize = 127;

/// What the user asks for.
pub(super) struct Choices {
    pub mix: Mix,
    pub is_pure: bool,
    pub leaves_output: bool,
    pub output_type: Option<TensorType>,
    pub embedding_type: Option<TensorType>,
    pub tensor_types: Vec<(Regex, TensorType)>,
}

pub(super) struct Plan<'a> {
    pub mix: Mix,
    pub input: &'a GgufFile,
    pub imatrix: Option<&'a Imatrix>,
    /// In the output's order.
    pub tensors: Vec<Planned<'a>>,
}

pub(super) struct Planned<'a> {
    pub source: &'a TensorInfo,
    pub stored: StoredTensor<'a>,
    pub target: TensorInfo,
    /// Where the tensor lies, from the start of the output's data.
    pub offset: u64,
    /// The tensor's entry in the imatrix, if its type has a use for that.
    pub importance: Option<&'a Entry>,
    /// The type that the mix asks for, if the rows are not whole blocks of that.
    pub misfit: Option<TensorType>,
}

impl Choices {
    /// Whether all weights get the mix's usual type, so that no rule or pattern applies.
    pub fn is_uniform(&self) -> bool {
        self.is_pure || !self.mix.usual().is_quantized()
    }

    /// A tensor's type, and the one that it takes the place of.
    fn type_of(&self, tensor: &TensorInfo, rules: &mut Rules) -> (TensorType, Option<TensorType>) {
        let role = Role::of(&tensor.name);
        let fixed = match role {
            _ if !is_convertible(tensor) => Some(tensor.kind),
            Role::Output if self.leaves_output => Some(tensor.kind),
            Role::Output => self.output_type,
            Role::Embedding => self.embedding_type,
            _ => None,
        };
        if let Some(kind) = fixed.or(self.is_uniform().then_some(self.mix.usual())) {
            return (kind, None);
        }
        // A weight that a pattern takes does not count in the rules.
        let named = self
            .tensor_types
            .iter()
            .find(|(pattern, _)| pattern.is_match(&tensor.name));
        let wanted = named.map_or_else(|| rules.next(tensor), |&(_, kind)| kind);
        let kind = wanted.fallback(tensor.columns());
        (kind, (kind != wanted).then_some(wanted))
    }
}

impl<'a> Plan<'a> {
    pub fn new(
        input: &'a GgufFile,
        imatrix: Option<&'a Imatrix>,
        choices: &Choices,
    ) -> Result<Self> {
        let model = Model::of(input)?;
        if let Some(imatrix) = imatrix {
            imatrix.expect_any(input.tensors.iter().map(|own| &*own.name))?;
        }
        let mut rules = Rules::new(choices.mix, &model, imatrix.is_some(), choices.output_type);
        let mut sources = Vec::from_iter(input.tensors.iter().zip(input.data.tensors()));
        sources.sort_by_key(|&(tensor, _)| (tensor.layer(), &tensor.name));

        let mut tensors = Vec::new();
        let mut offset = 0;
        for (source, stored) in sources {
            let (kind, misfit) = choices.type_of(source, &mut rules);
            let mut importance = None;
            if kind != source.kind {
                expect_convertible(input, source, kind)?;
                let entry = imatrix
                    .map(|imatrix| imatrix.entry(&source.name, source.columns() * source.experts()))
                    .transpose()?;
                importance = entry.flatten().filter(|_| kind.preset(true).is_some());
            }
            let target = TensorInfo {
                kind,
                ..source.clone()
            };
            let bytes = (target.bytes() as u64).next_multiple_of(input.alignment);
            tensors.push(Planned {
                source,
                stored,
                target,
                offset,
                importance,
                misfit,
            });
            offset += bytes;
        }
        Ok(Self {
            mix: choices.mix,
            input,
            imatrix,
            tensors,
        })
    }

    /// Why the result would be garbage, if it would.
    pub fn lack_of_importance(&self) -> Option<String> {
        let lacks = |own: &&Planned| {
            own.is_converted()
                && own.importance.is_none()
                && self
                    .mix
                    .needs_importance(Role::of(&own.source.name), own.target.kind)
        };
        let name = &self.tensors.iter().find(lacks)?.source.name;
        Some(format!(
            "{} needs an imatrix with an entry for {name:?}",
            self.mix.name()
        ))
    }

    /// The output's header.
    pub fn header(&self) -> Vec<u8> {
        let tensors = self.tensors.iter().map(|own| (&own.target, own.offset));
        header::encode(&self.input.keys, tensors, self.input.alignment)
    }

    /// The size of all that follows the header.
    pub fn data_bytes(&self) -> u64 {
        let end = self.tensors.last().map_or(0, Planned::end);
        end.next_multiple_of(self.input.alignment)
    }

    /// Refuses an output that would replace one of the inputs.
    pub fn expect_apart_from(&self, output: &Path) -> Result<()> {
        let imatrix = self.imatrix.map(|imatrix| &imatrix.file.path);
        let mut inputs = self.input.paths.iter().chain(imatrix);
        match output.canonicalize() {
            Ok(own) if inputs.any(|input| input.canonicalize().is_ok_and(|input| input == own)) => {
                Err(FileError::refused(
                    output,
                    "it is an input, which would be lost; choose another output",
                ))
            }
            _ => Ok(()),
        }
    }
}

impl Planned<'_> {
    pub fn is_converted(&self) -> bool {
        self.source.kind != self.target.kind
    }

    pub fn end(&self) -> u64 {
        self.offset + self.target.bytes() as u64
    }
}

fn expect_convertible(input: &GgufFile, tensor: &TensorInfo, kind: TensorType) -> Result<()> {
    let name = &tensor.name;
    if tensor.kind.wide().is_none() {
        Err(input.data.unusable(format!(
            "has {name:?} in {}, which cannot become {kind}; start from the model in F32, F16 or BF16",
            tensor.kind
        )))
    } else if !kind.fits(tensor.columns()) {
        Err(FileError::Choice(format!(
            "{name:?} cannot be {kind}: its rows of {} are not whole blocks of {}",
            tensor.columns(),
            kind.block_elements()
        )))
    } else {
        Ok(())
    }
}

/// Turns the input's keys into the output's.
pub(super) fn record(keys: &mut Keys, mix: Mix, imatrix: Option<&Imatrix>) {
    keys.set_number("general.quantization_version", QUANTIZATION_VERSION);
    keys.set_number("general.file_type", mix as u32);
    let Some(imatrix) = imatrix else { return };
    let mut set_text =
        |key, text: &[u8]| keys.set_string(key, &text[..text.len().min(MAX_RECORDED_BYTES)]);
    set_text(
        "quantize.imatrix.file",
        imatrix.file.path.as_os_str().as_encoded_bytes(),
    );
    if let Some(dataset) = &imatrix.dataset {
        set_text("quantize.imatrix.dataset", dataset);
    }
    keys.set_number("quantize.imatrix.entries_count", imatrix.len() as u32);
    if imatrix.chunks.cast_signed() > 0 {
        keys.set_number("quantize.imatrix.chunks_count", imatrix.chunks);
    }
}
