//! What a call on the host or on a device has been given for a recipe's inputs and outputs.

use narrowcast_ir::Extra;

use crate::{Error, Kernel, Result};

#[derive(Clone, Copy, Debug)]
pub(super) struct Extras<'a, T> {
    by_number: [Option<T>; Extra::MAX],
    /// The first name that the recipe lacks, and whether it was given as an output.
    stranger: Option<(&'a str, bool)>,
}

impl<'a, T> Extras<'a, T> {
    pub fn new() -> Self {
        Self {
            by_number: Default::default(),
            stranger: None,
        }
    }

    pub fn give(&mut self, kernel: &Kernel, name: &'a str, is_output: bool, tensor: T) {
        let is_it = |extra: &Extra| extra.name == name && extra.is_output == is_output;
        match kernel.signature().extras().iter().position(is_it) {
            Some(number) => self.by_number[number] = Some(tensor),
            None => _ = self.stranger.get_or_insert((name, is_output)),
        }
    }

    pub fn has(&self, number: usize) -> bool {
        self.by_number[number].is_some()
    }

    /// The extras by their numbers in the recipe, or an error if a name was unknown.
    pub fn checked(&mut self) -> Result<&mut [Option<T>; Extra::MAX]> {
        let Some((name, is_output)) = self.stranger else {
            return Ok(&mut self.by_number);
        };
        let kind = if is_output { "output" } else { "input" };
        Err(Error::Extra {
            name: name.to_owned(),
            problem: format!("is no {kind} of this kernel"),
        })
    }
}
