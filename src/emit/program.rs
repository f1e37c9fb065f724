//! An object's functions, and the machine that each is compiled for.

use std::collections::HashMap;

use super::machine::Machine;
use crate::Result;
use crate::loops::Function;
use crate::schedule::cpu::entry::{Exports, c_functions};

pub(crate) struct Program<'a> {
    /// Each comes after those that it calls.
    pub functions: Vec<Function>,
    /// They differ only in their x86-64 level, which rises.
    pub machines: &'a [Machine],
    /// Each local function's place in `machines`.
    levels: HashMap<String, usize>,
}

impl<'a> Program<'a> {
    /// `levels` has an entry for each machine.
    pub fn new(levels: &[Exports], machines: &'a [Machine]) -> Result<Self> {
        let mut program = Self {
            functions: Vec::new(),
            machines,
            levels: HashMap::new(),
        };
        for (level, exports) in levels.iter().enumerate() {
            for function in exports.local_functions()? {
                program.levels.insert(function.name.clone(), level);
                program.functions.push(function);
            }
        }
        program.functions.extend(c_functions(levels)?);
        Ok(program)
    }

    /// The function's place in `machines`. The C functions have the first.
    pub fn level_of(&self, function: &Function) -> usize {
        self.levels.get(&function.name).copied().unwrap_or(0)
    }
}
