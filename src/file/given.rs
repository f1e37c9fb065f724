//! Where a recipe's inputs come from, for each tensor of a file.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use narrowcast_ir::internal::Port;

use super::window::Rectangle;
use super::{
    Encoded, FileError, Importance, Method, Privacy, Result, StoredTensor, TensorFile,
    is_importance, stored_type,
};
use crate::layout::misshapen;
use crate::{Cast, Dtype, Extra, Per};

pub(crate) enum Supply {
    /// One number for all values, or one for each.
    Numbers(Vec<f64>),
    /// The tensor of this name. Without one, a tensor `T` takes `T.NAME`, or else `NAME`.
    File(TensorFile, Option<String>),
}

/// The supply of each of a recipe's inputs, by name.
#[derive(Default)]
pub(crate) struct Given(BTreeMap<String, Supply>);

/// One input of one tensor, which is known to suit it.
pub(super) struct Feed<'a> {
    pub port: Port,
    values: FeedValues<'a>,
}

enum FeedValues<'a> {
    Numbers(&'a [f64], Dtype),
    Stored(StoredTensor<'a>),
    Importance(&'a Importance, Dtype),
}

impl Given {
    /// The tensors that `input` itself supplies are from now on not among those to quantize.
    pub fn new(supplies: BTreeMap<String, Supply>, input: &mut TensorFile) -> Self {
        let mut supplied = HashSet::new();
        for (name, supply) in &supplies {
            match supply {
                Supply::File(file, _) if !input.is_at(&file.path) => {}
                Supply::File(_, Some(tensor)) => _ = supplied.insert(tensor.clone()),
                Supply::File(_, None) => {
                    let wide = input
                        .entries
                        .iter()
                        .filter(|entry| entry.wide_type().is_some());
                    let own = wide.map(|entry| format!("{}.{name}", entry.declared.name));
                    supplied.extend(own.chain([name.clone()]));
                }
                Supply::Numbers(_) => {}
            }
        }
        input
            .entries
            .iter_mut()
            .for_each(|entry| entry.is_given = supplied.contains(&entry.declared.name));
        Self(supplies)
    }

    pub(super) fn is_read_from(&self, path: &Path) -> bool {
        self.0
            .values()
            .any(|supply| matches!(supply, Supply::File(file, _) if file.is_at(path)))
    }

    /// Who may read what is made from `input` and these files.
    pub fn privacy(&self, input: &TensorFile) -> Privacy {
        self.0
            .values()
            .fold(input.privacy.clone(), |privacy, supply| match supply {
                Supply::File(file, _) => privacy.and(&file.privacy),
                Supply::Numbers(_) => privacy,
            })
    }

    pub(super) fn feeds<'a>(
        &'a self,
        tensor: &Encoded,
        importance: Option<&'a Importance>,
    ) -> Result<Vec<Feed<'a>>> {
        let Method {
            recipe, outputs, ..
        } = &tensor.method;
        let extras = recipe.extras_for(tensor.dtype, *outputs).iter().enumerate();
        let inputs = extras.filter(|(_, extra)| !extra.is_output);
        let feed = |(number, extra): (usize, &Extra)| {
            let port = Port::Extra(number);
            match importance {
                Some(own) if is_importance(extra) && !self.0.contains_key(&extra.name) => {
                    let values = FeedValues::Importance(own, extra.dtype);
                    Ok(Feed { port, values })
                }
                _ => self.feed(tensor, port, extra),
            }
        };
        inputs.map(feed).collect()
    }

    fn feed(
        &self,
        tensor: &Encoded,
        port: Port,
        Extra {
            name, per, dtype, ..
        }: &Extra,
    ) -> Result<Feed<'_>> {
        let unsuitable = |problem| FileError::Given {
            name: name.clone(),
            tensor: tensor.name.clone(),
            problem,
        };
        let grid = tensor.layout()?.array(port);
        let bytes = grid.map_or(0, |grid| grid.bytes());
        let is_shared = *per == Per::Column;
        let count = bytes / dtype.size() * if is_shared { 1 } else { tensor.matrices() };
        let values = match self
            .0
            .get(name)
            .ok_or_else(|| unsuitable("is not given".to_owned()))?
        {
            Supply::Numbers(numbers) if [1, count].contains(&numbers.len()) => {
                FeedValues::Numbers(numbers, *dtype)
            }
            Supply::Numbers(numbers) => {
                let found = numbers.len();
                let problem = format!(
                    "has one value per {per}, so it takes {count} or one for all, not {found}"
                );
                return Err(unsuitable(problem));
            }
            Supply::File(file, named) => {
                let names = named.clone().map_or_else(
                    || vec![format!("{}.{name}", tensor.name), name.clone()],
                    |own| vec![own],
                );
                let Some(stored @ StoredTensor { entry, .. }) =
                    names.iter().find_map(|name| file.tensor(name))
                else {
                    let names =
                        Vec::from_iter(names.iter().map(|name| format!("{name:?}"))).join(" or ");
                    let path = file.path.display();
                    return Err(unsuitable(format!(
                        "is missing: {path} has no tensor {names}"
                    )));
                };
                let found = &entry.declared.name;
                let shape = &entry.declared.shape;
                if entry.declared.dtype != stored_type(*dtype) {
                    let help = entry.wide_type().map(|own| {
                        format!("; write `input {name}: {own} per {per}` in the recipe")
                    });
                    let stored = entry.declared.dtype;
                    let help = help.unwrap_or_default();
                    return Err(unsuitable(format!(
                        "must be {dtype}, but {found:?} is {stored}{help}"
                    )));
                } else if *per == Per::Element && *shape != tensor.shape {
                    return Err(unsuitable(format!(
                        "must have the shape {:?}, but {found:?} has {shape:?}",
                        tensor.shape
                    )));
                } else if entry.bytes / dtype.size() != count {
                    return Err(unsuitable(format!(
                        "has one value per {per}, so it takes {count}, but {found:?} has the shape {shape:?}"
                    )));
                }
                let across = grid.map_or(0, |grid| grid.columns());
                if let Some(problem) = misshapen(*per, shape, across) {
                    return Err(unsuitable(problem));
                }
                FeedValues::Stored(stored)
            }
        };
        Ok(Feed { port, values })
    }
}

impl Feed<'_> {
    /// Fills a buffer of the rectangle's size, for the matrix of this number.
    pub fn read(&self, matrix: usize, rectangle: Rectangle, buffer: &mut [u8]) -> Result<()> {
        match self.values {
            FeedValues::Stored(stored) => stored.read(rectangle, buffer)?,
            FeedValues::Numbers(numbers, dtype) => fill(numbers, dtype, rectangle, buffer),
            FeedValues::Importance(importance, dtype) => {
                fill(importance.weights(matrix), dtype, rectangle, buffer);
            }
        }
        Ok(())
    }
}

/// Takes a rectangle of an array that repeats `numbers`.
fn fill<T: Copy + Into<f64>>(numbers: &[T], dtype: Dtype, rectangle: Rectangle, buffer: &mut [u8]) {
    let size = dtype.size();
    let encode = |&number: &T| dtype.format().encode(number.into(), Cast::IEEE);
    let codes = Vec::from_iter(numbers.iter().map(encode));
    for (offset, place) in rectangle.runs() {
        let own = codes
            .iter()
            .cycle()
            .skip(offset as usize / size % codes.len());
        for (entry, code) in buffer[place].chunks_exact_mut(size).zip(own) {
            entry.copy_from_slice(&code.to_le_bytes()[..size]);
        }
    }
}
