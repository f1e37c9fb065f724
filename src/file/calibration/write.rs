//! Writes the statistics that the Python package has recorded.

use std::collections::BTreeMap;
use std::path::Path;

use safetensors::Dtype as StoredType;

use super::VERSION;
use crate::file::staged::StagedFile;
use crate::file::{
    CALIBRATION_KEY, Declaration, Declarations, FileError, OutputFile, OutputKind, Privacy,
    Rectangle, Result, expect_writable,
};

/// One tensor of a calibration file.
pub struct Statistic<'a> {
    /// The module's name, a dot and the field's.
    pub name: String,
    /// Whether the values are i64, and not f32.
    pub is_count: bool,
    /// The tensor's shape.
    pub shape: Vec<usize>,
    /// The values, in little-endian order.
    pub bytes: &'a [u8],
}

/// Tells before a model runs whether its statistics could be written.
pub fn expect_room_for_calibration(path: &Path) -> Result<()> {
    expect_writable(path, OutputKind::Calibration)
}

/// Replaces `path` only once the file is whole, and never if it holds other tensors.
pub fn write_calibration(path: &Path, statistics: &[Statistic]) -> Result<()> {
    let declare = |statistic: &Statistic| {
        let declared = Declaration {
            name: statistic.name.clone(),
            dtype: match statistic.is_count {
                true => StoredType::I64,
                false => StoredType::F32,
            },
            shape: statistic.shape.clone(),
        };
        if declared.bytes() != statistic.bytes.len() as u64 {
            let reason = format!("the size of {:?} is not that of its shape", declared.name);
            return Err(FileError::refused(path, reason));
        }
        Ok(declared)
    };
    let contents = statistics.iter().map(declare).collect::<Result<Vec<_>>>()?;
    let metadata = BTreeMap::from([(CALIBRATION_KEY.to_owned(), VERSION.to_string())]);
    let staged = StagedFile::create(path, OutputKind::Calibration, &Privacy::default())?;
    let output = OutputFile::in_file(staged, &metadata, Declarations::new(contents))?;
    for Statistic { name, bytes, .. } in statistics {
        output.write(name, Rectangle::contiguous(0, bytes.len()), bytes)?;
    }
    output.finish().map(drop)
}
